// The settings of one instance. Each has one name, used as a flag and as a YAML key. Every program
// takes them all, and its entry hands each part the group in options.h or the few values that it
// uses; .ci/includes keeps this header out of the parts. An empty optional is decided from the
// machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/gpu/card.h"
#include "shared/base/log.h"
#include "shared/base/options.h"
#include "shared/base/units.h"

namespace larder::base {

struct Settings {
  // These two are derived, since they also count settings that belong to other groups.
  Sizing sizing() const {
    return {.memory = memory,
            .expert_cache = expert_cache,
            .kv_cache = kv_cache,
            .context = context,
            .prefill_chunk = prefill_chunk,
            .parallel = parallel,
            .kv_type = kv_type,
            .speculates = load.speculation != Switch::kOff,
            .workers = static_cast<std::uint32_t>(workers.addresses.size())};
  }
  BudgetOptions budget() const {
    return {.sizing = sizing(),
            .threads = threads,
            .gpus = gpus ? std::optional(gpus->size()) : std::nullopt,
            .saves_state = !state_dir.empty()};
  }

  ModelSource source;
  LoadOptions load;
  ServerOptions server;
  RequestDefaults defaults;
  Workers workers;

  std::vector<std::string> models;  // in place of source.model; with neither, all that are local
  std::string instance = "default";
  std::string alias;  // empty: the checkpoint's name
  std::uint32_t drain_s = 0;
  std::optional<Size> memory;
  std::optional<Size> expert_cache;
  std::optional<Size> kv_cache;
  std::optional<std::uint32_t> context;
  std::optional<std::uint32_t> prefill_chunk;
  std::uint32_t parallel = Sizing().parallel;
  KvType kv_type = Sizing().kv_type;
  std::optional<std::uint32_t> threads;
  Switch prefetch = Switch::kAuto;
  std::string trace;          // empty: routing is not recorded
  std::uint32_t queue = 128;  // requests that may wait, beside those that run
  std::string state_dir;      // empty: nothing is saved
  std::uint64_t state_bytes = 10 * kGiB;
  std::uint32_t watchdog_s = 30;
  std::uint32_t read_timeout_s = 20;
  std::optional<std::vector<kernels::gpu::CardName>> gpus;  // if not given, each card once
  std::optional<Size> gpu_memory;  // on each; a share is of what is free there
  Switch gpu_offload = Switch::kAuto;
  std::string isa;  // empty: the best present
  IoMethod io = IoMethod::kAuto;
  LogLevel log_level = LogLevel::kInfo;

  // These two are no settings themselves.
  std::string file;                               // that --config has named
  std::optional<std::string> chat_template_text;  // if the instance has kept that file's
};

}  // namespace larder::base
