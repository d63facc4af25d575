// Divides `memory` between the segments and the processes. The supervisor calls it to refuse early;
// the loader calls it to size the weight segment, and compute when its settings have changed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "shared/base/host.h"
#include "shared/base/options.h"
#include "shared/families/model.h"
#include "shared/store/dense_groups.h"

namespace larder::store {

// A running request has its state, the one before, and the one that it is writing.
inline constexpr std::uint32_t kStatesEach = 3;

// What compute may take.
struct ComputeGrant {
  // The most in a decode step, drafts included.
  std::uint32_t decode_rows() const { return parallel + draft_rows; }

  // The most of a prompt for which the experts are read once.
  std::uint32_t pass_tokens() const { return std::max(prefill_chunk, stretch); }
  // Those that hold states. A suspended stretch is one of them.
  std::uint32_t sequences() const { return parallel + (stretch > 0 ? 1 : 0); }

  std::uint32_t context = 0;  // tokens that one request may hold
  std::uint32_t sequence_pages = 0;
  std::uint32_t prefill_chunk = 0;
  std::uint32_t parallel = 0;
  base::KvType kv_type = base::KvType::kF16;
  std::uint32_t states = 0;      // those that no request needs hold snapshots
  std::uint32_t draft_rows = 0;  // in a decode step, for all its requests together
  std::uint32_t workers = 0;     // with which it may have messages under way; 1 on a worker
  // The most tokens that go layer by layer together; zero if prompts only go by chunks.
  std::uint32_t stretch = 0;
  std::uint64_t parking_bytes = 0;  // for their rows, beside what the expert cache lends
  std::uint64_t tower_bytes = 0;    // for the towers, once there is a span to encode
};

// With the threads and the GPUs that are left to the machine.
base::BudgetOptions filled_in(base::BudgetOptions options, const base::Host& host);

struct BudgetParts {
  std::uint64_t dense_bytes = 0;  // with the segment's tables, and the window for those that stream
  std::uint64_t expert_cache_bytes = 0;
  std::uint64_t sequence_bytes = 0;
  std::uint64_t stretch_bytes = 0;  // the rest of the sequence segment
  std::uint64_t buffer_bytes = 0;
  std::uint64_t tower_bytes = 0;    // for images and sound, beside what the expert cache lends
  std::uint64_t process_bytes = 0;  // an allowance, with the page tables
};

struct Budget {
  ComputeGrant compute;
  std::vector<std::uint32_t> slots;                // for each size class
  std::vector<std::uint32_t> slots_beside_towers;  // while they borrow; empty if they need not
  std::uint64_t lent_tower_bytes = 0;
  std::uint64_t total_bytes = 0;
  BudgetParts parts;
  base::BudgetOptions asked;         // filled in
  std::vector<DenseGroup> streamed;  // none, if `memory` holds them beside room for prompts
};

// Throws an Error with the figure that would do, if the model cannot run within the settings.
// `streamed` is given for dense weights that are in place already.
Budget plan_budget(const families::Model& model, const base::BudgetOptions& options,
                   const base::Host& host,
                   const std::optional<std::vector<DenseGroup>>& streamed = {});

// `memory`, or its default.
std::uint64_t memory_bound(const base::Sizing& sizing, const base::Host& host);

// The least `kv-cache` that the other settings allow.
std::uint64_t least_kv_cache(const families::Model& model, const base::Sizing& sizing);

// The least `memory` that the other settings allow.
std::uint64_t least_memory(const families::Model& model, const base::BudgetOptions& options,
                           const base::Host& host);

// The least with which no dense weight streams.
std::uint64_t least_resident_memory(const families::Model& model,
                                    const base::BudgetOptions& options, const base::Host& host);

}  // namespace larder::store
