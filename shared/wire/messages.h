// Everything that the services say to each other. Compute, the loader and a worker each bind a
// ROUTER socket, and their clients connect a DEALER. A message is one frame. messages.proto gives
// each field its number, and says what may change between releases.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/dials.h"

namespace larder::wire {

using RequestId = std::uint64_t;  // chosen by the client, unique on its connection
using TokenId = std::int32_t;

inline constexpr std::uint32_t kMaxTopLogprobs = 20;

struct TokenScore {
  TokenId token = 0;
  float score = 0;
};

// Applied in this order: bias, penalties, temperature, top-k, top-p, min-p.
struct Sampling {
  std::vector<TokenScore> logit_bias;
  float repetition_penalty = 1;  // over the prompt and the answer
  float presence_penalty = 0;    // over the answer
  float frequency_penalty = 0;   // over the answer
  float temperature = 1;         // 0 is greedy
  std::uint32_t top_k = 0;       // 0 is off
  float top_p = 1;
  float min_p = 0;
  std::uint64_t seed = 0;
};

// One rule of a grammar over bytes. Rules name each other by their index, and may recur.
struct Rule {
  enum class Kind : std::uint8_t {
    kText,
    kByte,  // one that lies in a range; `text` holds each range's first and last
    kSequence,
    kChoice,
    kRepeat,  // of its one part
    // Any bytes in which none of its parts occurs. Those are kText rules of 1 to kLongestWord
    // bytes. kSilentByte is passed over, unless it is one of them. `least` is 1 if this is
    // reasoning.
    kAvoid,
    // Members in any order, with the first part between them. The second part may be a member any
    // number of times, and each later part once; `text` has a '1' for each of those that is
    // required, and else a '0'. There are `least` to `most` members. The second part counts only
    // once towards `least`, since it may repeat itself.
    kUnordered,
    // A state of a finite automaton, which ends here if `least` is 1. The parts are pairs: what an
    // edge matches, and the kState that it leads to. At most `most` edges may have led to a state.
    kState,
  };
  static constexpr std::size_t kLongestWord = 1023;
  static constexpr std::uint32_t kUnbounded = UINT32_MAX;

  Kind kind = Kind::kText;
  std::string text;
  std::vector<std::uint32_t> parts;
  std::uint32_t least = 0;
  std::uint32_t most = 0;

  bool operator==(const Rule&) const = default;
};

// It starts at its last rule. Whatever it lets begin, it lets end.
using Grammar = std::vector<Rule>;

// What a grammar sees of a control token that has no text in an answer. No UTF-8 holds it.
inline constexpr char kSilentByte = '\xFF';

// Wherever the grammar is in reasoning after this many tokens of the answer, `ending` comes next.
struct ReasoningBudget {
  std::uint32_t tokens = UINT32_MAX;
  std::vector<TokenId> ending;
};

// Requests share cached prefixes only if they have the same salt. All zeros is no salt.
struct CacheSalt {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  bool operator==(const CacheSalt&) const = default;
};

// Gateway to compute, before a connection's first grammar: each token's bytes. A grammar allows no
// token that has none, but for a stop token where the grammar may end.
struct Vocabulary {
  std::vector<std::string> tokens;
};

// In the place of each token of a span.
inline constexpr TokenId kSpanToken = -1;

// Some of a prompt's positions that have no tokens: their embeddings come from a tower, for one
// view of an image or one piece of a sound.
struct Span {
  std::uint32_t first = 0;  // position
  std::uint32_t tokens = 0;
  bool is_sound = false;
  std::uint32_t width = 0, height = 0;  // of its input, in pixels; or its bands and frames
  std::uint32_t columns = 0, rows = 0;  // an image's grid of merged patches
  std::string digest;                   // of the file, and of how the input is made from it
};

// Compute to the gateway: it must encode this span, for the first time or again.
struct AskInput {
  RequestId id = 0;
  std::uint32_t span = 0;
};

// The answer. A gateway that cannot give it cancels the request. An unknown id is ignored.
struct SpanInput {
  RequestId id = 0;
  std::uint32_t span = 0;
  std::string bytes;  // [height][width][red, green, blue]; or [frames][bands]
};

// Gateway to compute. It is answered by Outlook, Progress and Token messages, then one Finished. To
// resume after compute's death, send it again with the answer so far appended to `tokens`.
struct Generate {
  RequestId id = 0;
  std::vector<TokenId> tokens;
  std::uint32_t prompt_length = 0;
  std::uint32_t max_tokens = 0;  // of the whole answer, and 0 is allowed; the context also ends it
  std::vector<TokenId> stop_tokens;
  Sampling sampling;
  std::optional<std::uint32_t> top_logprobs;  // log-probabilities, with this many alternatives
  bool score_prompt = false;                  // a Token for each prompt position but the first, too
  // Of the prompt's messages, ascending: where it may branch.
  std::vector<std::uint32_t> boundaries;
  std::uint32_t first_scored = 1;   // with score_prompt
  bool distributions = false;       // each token comes with all log-probabilities
  Grammar grammar;                  // binds the answer, unless it is empty
  std::string label = "a request";  // for log lines
  ReasoningBudget reasoning_budget;
  std::uint32_t min_tokens = 0;  // of the answer, before a stop token may be drawn
  CacheSalt cache_salt;
  kernels::Dials dials;
  std::vector<Span> spans;  // ascending, and within the prompt
  // For a model that embeds or reranks, and for no other. No Token comes, and Finished has a
  // result.
  bool pools = false;
  std::uint32_t first_pooled = 0;    // position
  std::uint32_t second_segment = 0;  // where a pair's second text begins; zero for one text
  // Their log-probabilities, in this order, follow the `top` of each token of the answer.
  std::vector<TokenId> candidates;
};

// Gateway to compute. It has no answer, and an unknown id is ignored.
struct Cancel {
  RequestId id = 0;
};

// Sent when work on a request starts, and between layers during prefill.
struct Progress {
  RequestId id = 0;
  std::uint32_t processed = 0;  // a chunk that is under way counts in part
  std::uint32_t total = 0;
  std::uint32_t committed = 0;  // positions that would outlive compute; at first, those reused
};

// A request waits until it has a place in the batch and pages for its tokens. One that loses its
// pages waits again, and then has a prefill of what it lost.
enum class Stage : std::uint8_t { kWaiting, kPrefill, kDecode };

// Sent when a request's stage changes, and between layers to each request in prefill, whether or
// not it has rows in the chunk.
struct Outlook {
  RequestId id = 0;
  Stage stage = Stage::kWaiting;
  std::uint32_t committed = 0;
  std::optional<float> seconds_left;  // of its prefill, once the speed has been measured
};

// In ascending position; a stop token is sent too. Log-probabilities are the model's own, before
// any sampling setting.
struct Token {
  RequestId id = 0;
  std::uint32_t position = 0;
  TokenId token = 0;
  float logprob = 0;
  std::vector<TokenScore> top;      // best first
  std::vector<float> distribution;  // every token's log-probability
  std::uint32_t drafts = 0;         // on a step's first token: how many the step checked
  bool was_drafted = false;
  std::uint32_t rank = 0;  // among all tokens, from 1; it comes with the log-probability
  // On a decode step's first token: the step's expert look-ups, for all its requests.
  std::uint32_t hits = 0;
  std::uint32_t misses = 0;
};

enum class Finish : std::uint8_t { kStop, kLength, kRefused, kFailed };

struct Finished {
  RequestId id = 0;
  Finish reason = Finish::kStop;
  std::string error;          // when refused or failed
  std::vector<float> pooled;  // an embedding, not yet normalised; or one score
};

// To either service. Compute answers once it can serve, and again whenever its load changes; the
// loader answers at once, while it loads too.
struct StatusQuery {
  bool with_layers = false;
};

struct ComputeLoad {
  std::uint32_t running = 0;
  std::uint32_t waiting = 0;
  std::uint32_t pages_total = 0;
  std::uint32_t pages_in_use = 0;
  std::uint32_t pages_cached = 0;  // kept for reuse, and in no request's use

  bool operator==(const ComputeLoad&) const = default;
};

// Of all the GPUs together, since the start of compute's process.
struct GpuCounts {
  std::uint64_t busy_ns = 0;  // that the host has waited for them, but for prompts' attention
  std::uint64_t waits = 0;
  std::uint64_t submissions = 0;
  std::uint64_t replays = 0;        // among those
  std::uint64_t missed_layers = 0;  // in decode steps, with an expert that is not in VRAM
  std::uint64_t bus_bytes = 0;      // both ways, without weights
  std::uint64_t kv_bytes = 0;       // among those, of new entries of the KV cache
  std::uint64_t logit_bytes = 0;    // and of logits
  std::uint64_t expert_uploads = 0;
  std::uint64_t experts_uploaded = 0;  // the same, with each counted once while there are prompts
};

// Where compute's time has gone, since the start of its process.
struct WorkTimes {
  std::uint64_t attention_ns = 0;  // over the KV cache; the projections around it are dense
  std::uint64_t dense_ns = 0;
  std::uint64_t experts_ns = 0;
  std::uint64_t waiting_ns = 0;   // for the disk
  std::uint64_t prefetch_ns = 0;  // most of which counts as dense too

  std::uint64_t busy_ns = 0;      // in steps and between them, the waits for the disk included
  std::uint64_t parallel_ns = 0;  // in which two threads or more had work
  std::uint64_t barriers = 0;
  // Counted from one layer's experts to the next one's, which leaves the output and sampling out.
  std::uint64_t layers = 0;
  std::uint64_t layer_barriers = 0;
  GpuCounts gpu;
};

// The counts run from the start of compute's process.
struct GpuStatus {
  std::string backend;      // "cuda" or "vulkan"
  std::int32_t number = 0;  // among that one's
  std::string name;
  std::string state;   // "starting", "on" or "off"
  std::string reason;  // why it is off
  std::uint64_t bytes_total = 0;
  std::uint64_t bytes_used = 0;
  std::uint64_t layers = 0;
  std::uint64_t experts = 0;
  std::uint64_t dense_weights = 0;
  std::uint64_t promotions = 0;
  std::uint64_t assignments = 0;  // pairs of a token and an expert that it has run
  std::uint64_t dense_rows = 0;   // and of a token and a dense weight
  std::uint64_t fallbacks = 0;

  bool operator==(const GpuStatus&) const = default;
};

// The counts run from the start of compute's process.
struct WorkerStatus {
  std::string address;
  bool is_on = false;
  std::string reason;  // why it is not
  std::string share;
  std::uint64_t experts = 0;
  std::uint64_t experts_resident = 0;
  std::uint64_t assignments = 0;
  std::uint64_t fallbacks = 0;  // layers that the local disk took over

  bool operator==(const WorkerStatus&) const = default;
};

struct ComputeStatus {
  std::int32_t pid = 0;
  std::string isa;
  std::uint32_t threads = 0;
  std::uint32_t context = 0;  // tokens that a request may hold, prompt and answer together
  std::uint32_t vocabulary = 0;
  std::uint32_t parallel = 0;
  ComputeLoad load;
  WorkTimes times;
  std::vector<GpuStatus> gpus;
  std::vector<WorkerStatus> workers;
  std::uint32_t hidden = 0;  // the width of an embedding
};

// Compute's last message before a swap: its going is no request's fault.
struct Leaving {};

struct DriveStatus {
  std::string path;
  std::uint64_t bytes_read = 0;
  bool is_on = true;
  std::string reason;                  // why it is not
  std::uint64_t bytes_per_second = 0;  // while it has work; zero until that has been measured
};

// A digit for each expert.
struct LayerStatus {
  std::string tiers;  // 0 on disk, 1 in RAM, 2 in VRAM
  std::string heat;   // 0 below one use in 1,024 tokens, and one more for each doubling
};

// What the checksums have found, since the weights were loaded.
struct IntegrityStatus {
  std::uint64_t ranges = 0;  // of the files, each with a checksum of its own
  std::uint64_t ranges_known = 0;
  std::uint64_t damaged_reads = 0;
  std::uint64_t repairs = 0;  // of weights in RAM
  std::uint64_t scrubs = 0;   // whole passes over those
};

struct LoaderStatus {
  std::int32_t pid = 0;
  std::string io;  // "io_uring", "threads" or "buffered"
  std::uint64_t dense_bytes = 0;
  std::uint64_t dense_bytes_loaded = 0;
  std::uint64_t memory_bytes = 0;  // what the whole instance is allotted
  std::uint64_t expert_cache_bytes = 0;
  std::uint32_t experts_total = 0;
  std::uint32_t expert_slots = 0;
  std::uint32_t experts_resident = 0;
  std::uint32_t experts_to_repack = 0;
  std::uint32_t pins = 0;
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t prefetches_used = 0;
  std::uint64_t prefetches_wasted = 0;  // with those whose layer is still to come
  std::uint64_t bytes_read = 0;
  std::vector<DriveStatus> drives;
  std::vector<LayerStatus> layers;
  std::string fault;  // why a request that needs a read would fail now; empty if none would
  IntegrityStatus integrity;
};

// Compute to the loader: one layer's misses, already pinned, in the order in which they will be
// used. The answer comes through the weight segment. Sending it twice is harmless.
struct Fetch {
  std::uint32_t client = 0;
  std::uint32_t serial = 0;  // a failure is published under it
  bool streaming = false;    // prefill: used once, so not worth a hot expert's slot
  std::vector<std::uint32_t> experts;
};

// Compute to the loader: the experts predicted for the next layer, likeliest first. It holds until
// the next Fetch or Prefetch. A streaming one is prefill's read-ahead, in order of use, which holds
// until the next streaming Fetch or Prefetch.
struct Prefetch {
  bool streaming = false;
  std::vector<std::uint32_t> experts;
};

// Compute to the loader: look at the segment. Rows are asked for, or a pin was dropped while the
// loader waits for a slot.
struct Wake {};

// Compute to a worker, about once a second. A worker answers in order, and remembers nothing.
struct Join {
  std::uint64_t serial = 0;
};

struct Welcome {
  std::uint64_t serial = 0;
  std::uint64_t numerics = 0;
  std::uint64_t identity = 0;    // of the experts that it holds
  std::uint16_t first_part = 0;  // as in base::Share
  std::uint16_t last_part = 0;
  std::uint16_t parts = 0;
  std::uint32_t most_rows = 0;  // in a Job
  std::uint32_t experts = 0;
  std::uint32_t experts_resident = 0;
  // If its weights have been found damaged in RAM: how long ago, and how long ago they may first
  // have been. It then sends one unasked.
  std::optional<std::int64_t> damage_found_s;
  std::int64_t suspect_s = 0;
};

// Floats where they lie: with the sender, or in a frame until its socket next receives.
using FloatBytes = std::string_view;

// Compute to a worker: all that one layer needs of it.
struct Job {
  std::uint64_t serial = 0;
  std::uint64_t identity = 0;  // of the share, since the worker may have been replaced
  std::uint32_t layer = 0;
  bool streaming = false;
  std::vector<std::uint32_t> experts;  // ascending, and numbered within the share
  std::vector<std::uint32_t> counts;   // of each one's rows
  std::vector<std::uint32_t> rows;
  FloatBytes inputs;
};

struct Results {
  std::uint64_t serial = 0;
  std::string error;
  FloatBytes outputs;  // one for each of the job's rows
};

// A kind of message that only another release knows. Its reader passes it over.
struct Unknown {};

using Message =
    std::variant<Generate, Cancel, Progress, Token, Finished, StatusQuery, ComputeStatus,
                 LoaderStatus, Fetch, Wake, Leaving, Prefetch, Vocabulary, Join, Welcome, Job,
                 Results, Outlook, AskInput, SpanInput, Unknown>;

}  // namespace larder::wire
