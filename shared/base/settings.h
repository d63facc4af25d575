// The settings of one instance. Each has one name, used as a flag and as a YAML key; every service
// takes them all and reads those that concern it. An empty optional is decided from the machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shared/base/log.h"
#include "shared/base/units.h"

namespace larder::base {

enum class KvType { kF32, kF16, kQ8_0 };

// kAuto is on while that is measured to pay.
enum class Switch { kAuto, kOn, kOff };

// How the loader reads. kAuto takes the first of the others that the host allows.
enum class IoMethod { kAuto, kIoUring, kThreads, kBuffered };

inline constexpr std::size_t kMaxMirrors = 15;
inline constexpr std::size_t kMaxWorkers = 128;

// Each layer's experts are cut into equal parts, of which a worker holds a run.
struct Share {
  bool is_valid() const { return first >= 1 && first <= last && last <= parts; }
  std::uint32_t begin(std::uint64_t experts) const { return experts * (first - 1) / parts; }
  std::uint32_t end(std::uint64_t experts) const { return experts * last / parts; }

  std::uint16_t first = 1;
  std::uint16_t last = 1;
  std::uint16_t parts = 1;
};

struct Settings {
  // The one that a client sends. Empty if there is none.
  std::string first_api_key() const { return api_keys.empty() ? "" : api_keys.front(); }

  std::string model;  // for a service, always a local path
  std::vector<std::string> mirrors;
  std::string instance = "default";
  std::string host = "127.0.0.1";
  std::uint16_t port = 8080;
  std::vector<std::string> api_keys;
  bool isolate_keys = true;
  std::vector<std::string> allowed_hosts;    // in lower case
  std::vector<std::string> allowed_origins;  // likewise
  bool public_metrics = false;
  std::uint32_t drain_s = 0;
  std::string alias;          // empty: the checkpoint's name
  std::string chat_template;  // a file; empty: the checkpoint's

  // The defaults of requests. What is empty here is left to the model.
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

  std::optional<Size> memory;        // a share is of the machine's RAM
  std::optional<Size> expert_cache;  // a share is of all experts; "min" is zero
  std::optional<std::uint32_t> context;
  std::uint32_t parallel = 4;
  std::optional<std::uint32_t> threads;
  std::optional<std::uint32_t> prefill_chunk;
  KvType kv_type = KvType::kF16;
  std::string dense_type;    // in lower case; empty: as stored
  std::string rope_scaling;  // a JSON object; empty: the model's own
  Switch prefetch = Switch::kAuto;
  Switch speculation = Switch::kAuto;
  std::string trace;          // empty: routing is not recorded
  std::uint32_t queue = 128;  // requests that may wait, beside those that run
  std::string state_dir;      // empty: nothing is saved
  std::uint64_t state_bytes = 10 * kGiB;
  std::uint32_t watchdog_s = 30;
  std::optional<std::vector<int>> gpus;  // device numbers; if not given, all that there are
  std::optional<Size> gpu_memory;        // on each; a share is of what is free there
  Switch gpu_offload = Switch::kAuto;
  std::vector<std::string> workers;  // each is HOST:PORT
  std::string worker_key;            // a file; empty: loopback only
  std::optional<Share> share;        // makes the instance a worker
  std::string isa;                   // empty: the best present
  IoMethod io = IoMethod::kAuto;
  LogLevel log_level = LogLevel::kInfo;
};

}  // namespace larder::base
