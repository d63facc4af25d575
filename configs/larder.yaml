# Larder's settings, at their defaults: larder serve --config configs/larder.yaml MODEL
# Each is also a flag of the same name, and the flag wins. A key with no value keeps its default.

# A GGUF file (any shard of a split one), a Hugging Face folder, org/repo, org/repo:Q4_K_M, the
# URL of a model's page, or the name of a model that Ollama has.
# A relative path starts from the working directory.
model:

# Several models in place of `model`, each loaded when a request names it: [org/repo, a.gguf]
# With neither, `larder serve` serves all that are downloaded.
models: []

# Whole or partial copies of the model on other drives, to spread the reads.
mirror: []

# Names the shared-memory segments and the sockets, so that several instances can run.
instance: default

# Where the gateway listens. Port 0 takes a free one.
host: 127.0.0.1
port: 8080

# Required on any address but loopback. LARDER_API_KEY overrides it, and keeps keys out of files.
# A list gives several keys: [KEY_OF_ANN, KEY_OF_BOB]
api-key:

# A certificate with its chain, and its private key, as PEM files. With them the server speaks HTTPS.
tls-cert:
tls-key:

# Each key has its own cached prompts and stored responses. off lets all keys share them.
isolate-keys: on

# Extra names that a loopback server accepts in the Host header, such as a reverse proxy's.
allow-hosts: []

# CORS origins that may call the server, such as https://chat.example.org; "*" allows all.
allow-origins: []

# on serves /metrics without the API key.
public-metrics: off

# Seconds that open requests get to finish after SIGTERM. /health returns 503 meanwhile.
drain: 0

# The model's name in replies and in /v1/models. Requests may use any name.
alias:

# A Jinja file that replaces the model's chat template.
chat-template:

# Defaults for requests that leave these fields out. auto uses the model's own value.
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

# Faster from disk, and less exact; auto is off. The first two run only a token's heaviest experts:
# so many, or those that hold this share of the weight. Stickiness, such as 0.5, favours the experts
# of recent tokens. A request may set its own.
expert-top-k: auto
expert-top-p: auto
expert-stickiness: auto

# The memory limit for the whole instance: bytes, 24G or 24GiB (both binary), or 50% of
# RAM. auto follows free memory and the cgroup's limit.
memory: auto

# The expert cache alone: a size, 25% of all experts, or min. auto takes what `memory` leaves, and
# never more than all experts.
expert-cache: auto

# The room for conversations: a size, or 20% of `memory`. auto takes what the experts do not need.
kv-cache: auto

# The context length of one request, prompt and answer together, such as 8192 or 32k. A longer
# prompt is refused, never truncated. auto is the model's maximum, or as much as fits in memory.
context: auto

# Requests decoded together, up to 256.
parallel: 4

# Compute threads, up to 1024. auto is one for each physical core.
threads: auto

# Prompt tokens that go through a layer together, up to 16384. A longer chunk takes more memory.
prefill-chunk: auto

# The KV cache's type: f16; f32, at twice the size; or q8_0, at 56% of the size and less exact.
kv-type: f16

# Quantizes float attention, embedding and output matrices as they are loaded, to q8_0, q6_k, q5_k,
# q4_k or q4_0. It changes the answers. Routers and experts stay as they are stored.
dense-type: stored

# Extends the context past the model's own: yarn:4, yarn:4:32768 with the original context, or the
# JSON object that a model card gives, in quotes. It changes the answers.
rope-scaling:

# The file with a GGUF's vision tower, if not the one beside the model. With none, the model takes
# only text.
mmproj:

# An image that would take more tokens is scaled down. From 16 to 16384; fewer are faster, and show
# the model less detail.
image-max-tokens: 4096

# Prefetches the next layer's likely experts while the disk is idle: on, off, or auto, which
# prefetches in decode only while that measures faster.
prefetch: auto

# Speculative decoding, which never changes the answer: on, off, or auto, which uses it only while
# it measures faster.
speculation: auto

# A file to which each decoded token's routing is appended, for `larder replay`.
trace:

# Requests that may wait beside those that run, up to 512. More are answered with 429.
queue: 128

# A folder that keeps conversations' KV caches and the experts' heat across reboots. Give each
# instance its own. Without it, nothing is written to disk.
state-dir:

# The disk limit for saved conversations. The least recently used are deleted first.
state-size: 10G

# Seconds after which `larder serve` kills a service that makes no progress, and a swap gives up on
# its successor. Under systemd, the units' WatchdogSec sets the time for the kill.
watchdog: 30

# Seconds after which a drive that has reads and delivers nothing counts as failed.
read-timeout: 20

# The GPUs to use: off, or a list such as cuda:0,vulkan:1. auto takes each card once.
gpu: auto

# The VRAM limit for each GPU: a size, or 80% of what is free there. auto leaves 512 MiB free.
gpu-memory: auto

# With off, the GPUs only cache and run the hottest experts. With on, they also run whole layers and
# all of a prompt's experts. auto is on, but leaves a short prompt's uncached experts to the CPU.
gpu-offload: auto

# Expert workers on other machines, such as 10.0.0.2:7700.
workers: []

# A file of 64 hex digits, shared by the workers and their coordinators. Required off loopback.
worker-key:

# For `larder worker` alone: its part of each layer's experts, such as 2/4, or 1-3/4.
share:

# The kernels: reference, avx2, avxvnni, avx512bw, avx512, neon or i8mm, which all give the same
# bits. auto is the CPU's best.
isa: auto

# How weights are read: io_uring or threads, which both bypass the page cache, or buffered. auto is
# the first of these that the host allows.
io: auto

# debug, info, warning or error. Prompts and keys are never logged.
log-level: info
