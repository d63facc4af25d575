// What a piece of work asks of a machine.
#pragma once

#include "services/cli/benchmark/limits.h"
#include "shared/families/model.h"

namespace larder::cli {

struct Case {
  bool prefill = false;  // or else decode
  std::uint32_t tokens = 0;
  std::uint32_t depth = 0;  // tokens that are in the cache before them
};

struct Demand {
  double arithmetic_seconds(const Limits& limits) const {
    return integer_macs / limits.integer_macs + float_macs / limits.float_macs;
  }

  double memory_bytes = 0;  // but for the experts'
  double integer_macs = 0;
  double float_macs = 0;
  double float_weight_macs = 0;  // those of them that are not the mixers' own
  double expert_bytes = 0;       // of one, on average
};

// For estimates: the model as it runs with `expert-top-k`. What the other dials save depends on
// the text.
families::Model with_top_k(families::Model model, std::uint32_t top_k);

// Prefill is taken as one chunk.
Demand find_demand(const families::Model& model, base::KvType kv_type, const Case& work);

}  // namespace larder::cli
