# The settings of one instance under systemd. @doc@/larder.yaml describes them all.
# After a change, reload the instance's target. The address is the socket unit's, whatever `host`
# and `port` say, and the API key belongs in a file beside this one: see operations.md there.

# A GGUF file or a Hugging Face folder that the user larder can read. larder-setup fills this in.
model:
# Or several, each loaded when a request names it. With neither, all in /var/lib/larder/models.
# A change between one model and several takes larder-setup, since their units differ.
# models: [org/repo, /srv/small.gguf]

# The bound on the whole instance: 24G, or 50% of RAM. auto takes most of what is free.
memory: auto

# To keep conversations across a reboot, and to record routing. The services may write only here.
# state-dir: /var/lib/larder/state/@name@
# trace: /var/lib/larder/state/@name@/routing.jsonl
