# Larder's settings, at their defaults: larder serve --config configs/larder.yaml MODEL
# Each is also a flag of the same name, and the flag wins. A key with no value keeps its default.

# A GGUF file (any shard of a split one), a Hugging Face folder, org/repo, org/repo:Q4_K_M, the
# URL of a model's page, or the name of a model that Ollama has.
# A relative path starts from the working directory.
model:

# Copies of the model, or of parts of it, on other drives. The flag may be repeated.
mirror: []

# Names the shared-memory segments and the sockets, so that several instances can run.
instance: default

# Where the gateway listens. Port 0 takes a free one.
host: 127.0.0.1
port: 8080

# Required on any address but loopback. LARDER_API_KEY wins over this, and keeps it out of files.
# A list gives several keys: [KEY_OF_ANN, KEY_OF_BOB]
api-key:

# Each key has its own cached prompts and stored responses. off lets all keys share them.
isolate-keys: on

# On loopback, a request's Host must be this machine, or one of these names, as a proxy may send.
allow-hosts: []

# Web pages that may call the server from a browser, such as https://chat.example.org; "*" is all.
allow-origins: []

# on lets /metrics be read without the API key, as a router does.
public-metrics: off

# Seconds that open requests get to end after SIGTERM, while /health tells a balancer to send none.
drain: 0

# The model's name in replies and in /v1/models. Requests may use any name.
alias:

# A Jinja file that replaces the model's chat template.
chat-template:

# The defaults of requests, for clients that cannot send these fields. auto leaves one to the model.
temperature: auto
top-k: auto
top-p: auto
min-p: auto
repetition-penalty: auto
presence-penalty: auto
frequency-penalty: auto
seed: auto
max-tokens: auto

# A word that the template knows, such as low or high; none turns reasoning off.
reasoning-effort:

# Template variables, such as {enable_thinking: false}.
chat-template-kwargs:

# The bound on all services and segments together: bytes, 24G or 24GiB (both binary), or 50% of
# RAM. auto follows free memory and the cgroup's limit.
memory: auto

# The expert cache alone: a size, 25% of all experts, or min. auto takes what `memory` leaves, and
# never more than all experts.
expert-cache: auto

# Tokens that a request may hold, prompt and answer together, such as 8192 or 32k. A longer prompt
# is refused, never cut. auto is what the model allows, as far as memory does.
context: auto

# Requests decoded together, up to 256.
parallel: 4

# Compute threads, up to 1024. auto is one for each physical core.
threads: auto

# Prompt tokens in one forward pass, up to 16384. A longer chunk reads each expert less often, and
# takes more memory.
prefill-chunk: auto

# The attention cache: f16; f32, at twice the size; or q8_0, at 56% of it and less exact.
kv-type: f16

# Quantizes float attention, embedding and output matrices as they are loaded, to q8_0, q6_k, q5_k,
# q4_k or q4_0. It changes the answers. Routers and experts stay as they are stored.
dense-type: stored

# Extends the context past the model's own: yarn:4, yarn:4:32768 with the original context, or the
# JSON object that a model card gives, in quotes. It changes the answers.
rope-scaling:

# Reads experts that the next layer will probably pick, while the disk would be idle: on, off, or
# auto, which in decode does so only while it is measured to pay.
prefetch: auto

# Checks drafts of the next tokens in each decode step, which changes no token: on, off, or auto,
# which does so only while it is measured to pay.
speculation: auto

# A file to which each decoded token's routing is appended, for `larder replay`.
trace:

# Requests that may wait beside those that run, up to 512. More are answered with 429.
queue: 128

# A folder in which conversations and the experts' heat outlast a reboot, one for each instance.
# Without it, nothing is written to disk.
state-dir:

# The bound on the saved conversations. The least recently used go first.
state-size: 10G

# Seconds after which `larder serve` kills a service that makes no progress, and a swap gives up on
# its successor. Under systemd, the units' WatchdogSec does the first.
watchdog: 30

# The NVIDIA GPUs that take the hottest experts: off, or numbers such as 0,1. auto is all of them.
gpu: auto

# The bound on each GPU: a size, or 80% of what is free there. auto leaves 512 MiB free.
gpu-memory: auto

# Whether dense weights, and a prompt's experts that are not in VRAM, go to the GPUs too: on, off,
# or auto, which is where that measures faster.
gpu-offload: auto

# Expert workers on other machines, such as 10.0.0.2:7700.
workers: []

# A file of 64 hex digits, the same on each worker and on those who use it. Required off loopback.
worker-key:

# For `larder worker` alone: its part of each layer's experts, such as 2/4, or 1-3/4.
share:

# The kernels: reference, avx2, avxvnni, avx512bw, avx512, neon or i8mm, which all give the same
# bits. auto is the CPU's best.
isa: auto

# How weights are read: io_uring or threads, both past the page cache, or buffered. auto is the
# first of these that the host allows.
io: auto

# debug, info, warning or error. Prompts and keys are never logged.
log-level: info
