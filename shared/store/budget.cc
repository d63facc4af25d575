#include "shared/store/budget.h"

#include <algorithm>

#include "shared/base/error.h"
#include "shared/store/compute_memory.h"
#include "shared/store/loan.h"
#include "shared/store/sequence_layout.h"
#include "shared/store/weight_segment.h"

namespace larder::store {
namespace {

using base::kKiB;
using base::kMiB;
using base::Sizing;

// What the processes take beside the segments and compute's buffers: code, stacks, the loader's
// staging area, the tokenizer, each one's copy of the catalog, and the requests in flight.
constexpr std::uint64_t kProcessBytes = 192 * kMiB;
// The grammars' matcher: what it remembers, what the request at work adds to that, and the rules.
constexpr std::uint64_t kMatcherBytes = 48 * kMiB;
constexpr std::uint64_t kStoredResponseBytes = 32 * kMiB;
constexpr std::uint64_t kBytesPerToken = 600;
constexpr std::uint64_t kBytesPerExpert = 4 * kKiB;
constexpr std::uint64_t kBytesPerThread = 256 * kKiB;
// With a state-dir: the index of the saved pages, and beside it what is in transit.
constexpr std::uint64_t kStateBytes = 48 * kMiB;
// CUDA's context, and the page-locked buffers through which results return.
constexpr std::uint64_t kBytesPerGpu = 384 * kMiB;
// Without huge pages, each of two processes has an 8-byte entry for every 4 KiB.
constexpr std::uint64_t kBytesPerPageTableByte = 256;

// Defaults, as shares of the free memory and of what the dense weights leave.
constexpr double kMemoryShare = 0.85;
constexpr double kSequenceShare = 0.15;
constexpr double kStateShare = 0.05;
constexpr double kScratchShare = 0.10;

constexpr std::uint32_t kLeastContext = 512;
constexpr std::uint64_t kLeastSnapshots = 6;
constexpr std::uint64_t kMostSnapshotsEach = 16;  // for each request that may run
constexpr std::uint32_t kLeastDraftRows = 2;
constexpr std::uint32_t kMostDraftRows = 12;
constexpr std::uint32_t kLeastChunk = 16;
constexpr std::uint32_t kLargestChunk = 1024;
constexpr std::uint32_t kLongestStretch = 32768;

std::uint64_t gpus_in_use(const families::Model& model, const base::BudgetOptions& options,
                          const base::Host& host) {
  if (!LARDER_HAS_CUDA || model.is_share) return 0;
  return options.gpus.value_or(host.gpus);
}

class Planner {
 public:
  Planner(const families::Model& model, const base::BudgetOptions& options, const base::Host& host)
      : model_(model),
        sizing_(options.sizing),
        experts_(model.plan),
        sequences_(model, options.sizing.kv_type),
        buffers_(model, sequences_.slots),
        threads_(options.threads.value_or(host.cores)),
        process_bytes_(
            kProcessBytes + kMatcherBytes + kStoredResponseBytes +
            kBytesPerToken * model.vocabulary + kBytesPerExpert * experts_.size() +
            (options.saves_state ? kStateBytes + 2 * sequences_.page_bytes + sequences_.state_bytes
                                 : 0) +
            kBytesPerThread * threads_ + kBytesPerGpu * gpus_in_use(model, options, host)) {}

  // The result exceeds `memory` if nothing smaller satisfies the settings.
  Budget within(std::uint64_t memory) const {
    Budget budget{.slots = std::vector<std::uint32_t>(experts_.size_classes().size())};
    const auto left_after = [memory](std::uint64_t bytes) {
      return memory - std::min(memory, bytes);
    };
    std::uint64_t base_bytes = left_after(weight_bytes(budget));
    if (sizing_.expert_cache) {
      // The default shares shrink to fit beside a cache of a given size.
      budget.slots = slots(sizing_.expert_cache->of(all_expert_bytes()));
      budget.compute = grant(0);
      const std::uint64_t spare = left_after(total_bytes(budget) + kHugePageBytes);
      base_bytes = std::min<std::uint64_t>(
          base_bytes,
          0.9 * spare /
              (kSequenceShare + kScratchShare + (sequences_.state_bytes > 0 ? kStateShare : 0)));
      budget.compute = grant(base_bytes);
    } else {
      budget.compute = grant(base_bytes);
      fill_with_slots(budget, memory);
    }
    budget = with_stretch(budget, memory);
    budget.total_bytes = total_bytes(budget);
    budget.parts = parts(budget);
    budget.asked = sizing_;
    return budget;
  }

  // A share or "min" is raised to one slot of each size; a size that is less is a mistake.
  void check_expert_cache() const {
    std::uint64_t least = 0;
    for (const SizeClass& size : experts_.size_classes()) least += size.slot_bytes;
    const std::uint64_t given = sizing_.expert_cache.value_or(base::Size{}).bytes;
    if (given > 0 && given < least) {
      base::fail("an expert cache of {} is too small: the model needs --expert-cache {}K",
                 base::format_bytes(given), least / kKiB);
    }
  }

 private:
  std::uint64_t weight_bytes(const Budget& budget) const {
    return WeightLayout(model_.plan, experts_, budget.slots).end;
  }

  BudgetParts parts(const Budget& budget) const {
    const WeightLayout layout(model_.plan, experts_, budget.slots);
    BudgetParts parts{
        .dense_bytes = layout.pools.front(),
        .expert_cache_bytes = layout.end - layout.pools.front(),
        .sequence_bytes = base::round_up(sequences_.segment_bytes(budget.compute), kHugePageBytes),
        .buffer_bytes = buffers_.bytes(budget.compute, threads_)};
    parts.process_bytes =
        process_bytes_ +
        (layout.end + parts.sequence_bytes + parts.buffer_bytes) / kBytesPerPageTableByte;
    return parts;
  }

  std::uint64_t total_bytes(const Budget& budget) const {
    const auto [dense, experts, sequences, buffers, processes] = parts(budget);
    return dense + experts + sequences + buffers + processes;
  }

  ComputeGrant grant(std::uint64_t left_bytes) const {
    if (model_.is_share)
      return {.prefill_chunk = sizing_.prefill_chunk.value_or(kLargestChunk), .workers = 1};
    const auto pages_for = [](std::uint64_t tokens) {
      return base::divide_up(tokens, kernels::kPageKeys);
    };
    const auto pool_pages =
        static_cast<std::uint64_t>(kSequenceShare * left_bytes) / sequences_.page_bytes;
    ComputeGrant grant{
        .parallel = sizing_.parallel, .kv_type = sizing_.kv_type, .workers = sizing_.workers};
    grant.context = sizing_.context.value_or(std::min<std::uint64_t>(
        model_.max_context,
        std::max<std::uint64_t>(pool_pages * kernels::kPageKeys, kLeastContext)));
    grant.sequence_pages =
        std::clamp(pool_pages, pages_for(grant.context), pages_for(grant.context) * grant.parallel);
    if (sizing_.speculates) grant.draft_rows = kMostDraftRows;
    if (sequences_.state_bytes > 0) {
      // Each draft's row writes a state, in room that snapshots have at other times.
      const std::uint64_t spare = kStateShare * left_bytes / sequences_.state_bytes;
      grant.draft_rows = std::min<std::uint64_t>(
          grant.draft_rows, std::max<std::uint64_t>(spare / 2, kLeastDraftRows));
      grant.states = kStatesEach * grant.parallel +
                     std::clamp(spare, kLeastSnapshots + grant.draft_rows,
                                kMostSnapshotsEach * grant.parallel + grant.draft_rows);
    }
    grant.prefill_chunk = std::min(sizing_.prefill_chunk.value_or(kLargestChunk), grant.context);
    while (!sizing_.prefill_chunk && grant.prefill_chunk > kLeastChunk &&
           buffers_.bytes(grant, 0) > kScratchShare * left_bytes) {
      grant.prefill_chunk /= 2;
    }
    return grant;
  }

  std::uint64_t room_beside(const Budget& budget, std::uint64_t memory) const {
    const std::uint64_t room = memory - std::min(memory, total_bytes(budget) + kHugePageBytes);
    return room - room / kBytesPerPageTableByte;
  }

  void fill_with_slots(Budget& budget, std::uint64_t memory) const {
    std::ranges::fill(budget.slots, 0);
    budget.slots = slots(room_beside(budget, memory));
  }

  // The longest one whose rows fit in memory that is spare, and in the slots that can be lent. A
  // pass has too few experts to keep several workers busy.
  Budget with_stretch(const Budget& budget, std::uint64_t memory) const {
    const auto classes = experts_.size_classes();
    const auto holds_all = [](std::uint32_t slots, const SizeClass& size) {
      return slots >= size.experts;
    };
    if (budget.compute.workers > 0 || std::ranges::equal(budget.slots, classes, holds_all))
      return budget;
    const std::uint64_t chunk = budget.compute.prefill_chunk, each = buffers_.record_bytes();
    const std::uint32_t longest = std::min(budget.compute.context, kLongestStretch);
    for (std::uint64_t chunks = base::divide_up(longest, chunk); chunks > 0;
         chunks -= 1 + chunks / 16) {
      Budget longer = budget;
      longer.compute.stretch = std::min<std::uint64_t>(chunks * chunk, longest);
      if (sequences_.state_bytes > 0) longer.compute.states += kStatesEach;
      if (!sizing_.expert_cache) fill_with_slots(longer, memory);
      const std::uint64_t records = (chunks + 1) * chunk;
      const std::uint64_t own = std::min(records, room_beside(longer, memory) / each);
      longer.compute.parking_bytes = own * each;
      if (own + most_loan_records(classes, longer.slots, each) >= records &&
          total_bytes(longer) <= memory)
        return longer;
    }
    return budget;
  }

  std::uint64_t all_expert_bytes() const {
    std::uint64_t bytes = 0;
    for (const SizeClass& size : experts_.size_classes())
      bytes += size.most_slots() * size.slot_bytes;
    return bytes;
  }

  // One slot for each class. Then the experts that every token uses are served before the routed
  // ones, and within each of the two groups every class gets the same share.
  std::vector<std::uint32_t> slots(std::uint64_t arena_bytes) const {
    const auto classes = experts_.size_classes();
    std::vector<std::uint32_t> slots(classes.size(), 1);
    for (const SizeClass& size : classes) arena_bytes -= std::min(arena_bytes, size.slot_bytes);
    for (const bool always_routed : {true, false}) {
      std::uint64_t wanted_bytes = 0;
      for (const SizeClass& size : classes) {
        if (size.always_routed == always_routed)
          wanted_bytes += (size.most_slots() - 1) * size.slot_bytes;
      }
      for (std::size_t i = 0; i < classes.size(); ++i) {
        const std::uint64_t wanted = classes[i].most_slots() - 1;
        if (classes[i].always_routed != always_routed || wanted == 0) continue;
        const std::uint64_t given = wanted * std::min(arena_bytes, wanted_bytes) / wanted_bytes;
        slots[i] += given;
        arena_bytes -= given * classes[i].slot_bytes;
        wanted_bytes -= wanted * classes[i].slot_bytes;
      }
    }
    return slots;
  }

  const families::Model& model_;
  Sizing sizing_;
  ExpertTable experts_;
  SequenceLayout sequences_;
  ComputeMemory buffers_;
  std::uint64_t threads_;
  std::uint64_t process_bytes_;
};

}  // namespace

std::optional<std::string_view> changed_setting(const Sizing& before, const Sizing& now) {
  const auto differs = [&](auto field) { return now.*field && now.*field != before.*field; };
  if (differs(&Sizing::memory)) return "memory";
  if (differs(&Sizing::expert_cache)) return "expert-cache";
  if (differs(&Sizing::context)) return "context";
  if (differs(&Sizing::prefill_chunk)) return "prefill-chunk";
  if (now.parallel != before.parallel) return "parallel";
  if (now.kv_type != before.kv_type) return "kv-type";
  if (now.speculates != before.speculates) return "speculation";
  if (now.workers != before.workers) return "number of workers";
  return std::nullopt;
}

std::uint64_t memory_bound(const Sizing& sizing, const base::Host& host) {
  return sizing.memory ? sizing.memory->of(host.ram_bytes) : kMemoryShare * host.available_bytes;
}

// The defaults grow with the memory, so this rises until it has caught up with them.
std::uint64_t least_memory(const families::Model& model, const base::BudgetOptions& options,
                           const base::Host& host) {
  const Planner planner(model, options, host);
  std::uint64_t memory = 0;
  while (true) {
    const std::uint64_t needed = planner.within(memory).total_bytes;
    if (needed <= memory) return memory;
    memory = base::round_up(needed, kMiB);
  }
}

Budget plan_budget(const families::Model& model, const base::BudgetOptions& options,
                   const base::Host& host) {
  const Sizing& sizing = options.sizing;
  if (sizing.context > model.max_context) {
    base::fail("--context {} is more than the model's {}", *sizing.context, model.max_context);
  }
  const std::uint64_t memory = memory_bound(sizing, host);
  const Planner planner(model, options, host);
  planner.check_expert_cache();
  Budget budget = planner.within(memory);
  if (budget.total_bytes > memory) {
    const std::uint64_t least = least_memory(model, options, host);
    if (least > memory) {
      base::fail("{} of memory{} is too small: with these settings the model needs --memory {}M",
                 base::format_bytes(memory), sizing.memory ? "" : ", from what is free,",
                 least / kMiB);
    }
    // The defaults grow in steps, and a little more than the least may not hold the next one.
    budget = planner.within(least);
  }
  if (budget.total_bytes > host.ram_bytes) {
    base::fail(
        "these settings take {} of memory, and the machine or its cgroup has {}; lower --memory",
        base::format_bytes(budget.total_bytes), base::format_bytes(host.ram_bytes));
  }
  return budget;
}

}  // namespace larder::store
