// The small groups of values that the parts of Larder take. `Settings` is made of them, and only a
// program's entry knows it whole. An empty optional is decided from the machine or the model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/dials.h"
#include "shared/base/units.h"

namespace larder::base {

enum class KvType { kF32, kF16, kQ8_0 };

// kAuto is on while that is measured to pay.
enum class Switch { kAuto, kOn, kOff };

// How the loader reads. kAuto takes the first of the others that the host allows.
enum class IoMethod { kAuto, kIoUring, kThreads, kBuffered };

inline constexpr std::size_t kMaxMirrors = 15;
inline constexpr std::size_t kMaxWorkers = 128;
inline constexpr std::size_t kMaxModels = 1024;

// Each layer's experts are cut into equal parts, of which a worker holds a run.
struct Share {
  bool is_valid() const { return first >= 1 && first <= last && last <= parts; }
  std::uint32_t begin(std::uint64_t experts) const { return experts * (first - 1) / parts; }
  std::uint32_t end(std::uint64_t experts) const { return experts * last / parts; }

  std::uint16_t first = 1;
  std::uint16_t last = 1;
  std::uint16_t parts = 1;
};

// "2/4", or "1-3/4".
std::string print_share(const Share& share);

// Where the model's files are.
struct ModelSource {
  std::string model;  // for a service, always a local path
  std::vector<std::string> mirrors;
  std::string chat_template;  // a file; empty: the checkpoint's
};

// As LoadOptions::mmproj, it leaves out all towers, and a folder's too.
inline constexpr const char* kNoProjector = "none";

// What is made of a checkpoint's weights.
struct LoadOptions {
  std::string dense_type;                 // in lower case; empty: as stored
  std::string rope_scaling;               // a JSON object; empty: the model's own
  Switch speculation = Switch::kAuto;     // kOff also leaves out the draft head
  std::optional<Share> share;             // makes the instance a worker
  std::uint32_t image_max_tokens = 4096;  // of one view
  std::string mmproj;                     // a GGUF's towers; empty: the file beside it
};

// Where a server listens, and whom it lets in.
struct ServerOptions {
  // The one that a client sends. Empty if there is none.
  std::string first_api_key() const { return api_keys.empty() ? "" : api_keys.front(); }

  std::string host = "127.0.0.1";
  std::uint16_t port = 8080;
  std::vector<std::string> api_keys;
  bool isolate_keys = true;
  std::vector<std::string> allowed_hosts;    // in lower case
  std::vector<std::string> allowed_origins;  // likewise
  bool public_metrics = false;
  std::string tls_cert;  // files; with both, the server speaks HTTPS
  std::string tls_key;
};

// For the fields that a request leaves out. What is empty here is left to the model.
struct RequestDefaults {
  kernels::Dials dials() const {
    return {expert_top_k.value_or(0), static_cast<float>(expert_top_p.value_or(1)),
            static_cast<float>(expert_stickiness.value_or(0))};
  }

  std::optional<double> temperature;
  std::optional<std::uint32_t> top_k;  // 0 is off
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<std::uint64_t> seed;
  std::optional<std::uint32_t> max_tokens;
  std::string reasoning_effort;
  std::string chat_template_kwargs;  // a JSON object
  std::optional<std::uint32_t> expert_top_k;
  std::optional<double> expert_top_p;
  std::optional<double> expert_stickiness;
};

struct Workers {
  std::vector<std::string> addresses;  // each is HOST:PORT
  std::string key_file;                // empty: loopback only
};

// What decides the sizes of the segments. The bookkeeping segment has a copy of this and of
// BudgetOptions, so a change to either raises its version.
struct Sizing {
  bool operator==(const Sizing&) const = default;

  std::optional<Size> memory;        // a share is of the machine's RAM
  std::optional<Size> expert_cache;  // a share is of all experts; "min" is zero
  std::optional<Size> kv_cache;      // a share is of `memory`
  std::optional<std::uint32_t> context;
  std::optional<std::uint32_t> prefill_chunk;
  std::uint32_t parallel = 4;
  KvType kv_type = KvType::kF16;
  bool speculates = true;
  std::uint32_t workers = 0;
};

// All that a budget follows from: the segments' sizes, and what the processes take beside them.
struct BudgetOptions {
  Sizing sizing;
  std::optional<std::uint32_t> threads;
  std::optional<std::size_t> gpus;  // how many
  bool saves_state = false;
};

}  // namespace larder::base
