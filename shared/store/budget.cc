#include "shared/store/budget.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "shared/base/error.h"
#include "shared/media/intake.h"
#include "shared/store/bookkeeping.h"
#include "shared/store/compute_memory.h"
#include "shared/store/conversation_room.h"
#include "shared/store/loan.h"
#include "shared/store/tower_memory.h"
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
// The driver's own, and the page-locked buffers through which weights go and results return.
constexpr std::uint64_t kBytesPerGpu = 384 * kMiB;
// Without huge pages, each of two processes has an 8-byte entry for every 4 KiB.
constexpr std::uint64_t kBytesPerPageTableByte = 256;

// Defaults, as shares of the free memory and of what the dense weights leave.
constexpr double kMemoryShare = 0.85;
constexpr double kScratchShare = 0.10;
// While dense weights stream, shares of `memory`: what is kept from them for reading several
// experts at once, and the most that is kept for a stretch's records.
constexpr double kStreamingSlackShare = 0.04;
constexpr double kMostStretchShare = 0.5;

// Of the expert cache: what the towers may borrow, and what they may together with the gateway.
constexpr double kMostTowerShare = 0.5;
constexpr double kMostMediaShare = 0.85;
// Scratch may take so much where a smaller chunk would not hold an image.
constexpr double kScratchShareForImages = 0.25;

constexpr double kMostKvCacheShare = 0.9;  // of `memory`
// Spare memory is taken up to these, since each page has an entry that a start must clear or read.
constexpr std::uint64_t kMostSpareContexts = 64;
constexpr std::uint64_t kMostSparePages = 1 << 17;

constexpr std::uint32_t kLeastContextOfDense = 8192;
constexpr std::uint32_t kLeastChunk = 16;
constexpr std::uint32_t kLeastEfficientChunk = 256;
constexpr std::uint32_t kLargestChunk = 1024;
constexpr std::uint32_t kEncoderChunk = 512;
constexpr std::uint32_t kLongestStretch = 32768;

std::uint64_t gpus_in_use(const families::Model& model, const base::BudgetOptions& options,
                          const base::Host& host) {
  if (!LARDER_HAS_GPU || model.is_share || model.pooler) return 0;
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
        towers_(model, threads_),
        intake_bytes_(towers_.working_bytes > 0 ? media::Intake(sizing_.memory, host).bytes() : 0),
        ram_bytes_(host.ram_bytes),
        gpus_(gpus_in_use(model, options, host)),
        process_bytes_(kProcessBytes + (model.pooler ? 0 : kMatcherBytes + kStoredResponseBytes) +
                       kBytesPerToken * model.vocabulary + kBytesPerExpert * experts_.size() +
                       (options.saves_state && !model.pooler
                            ? kStateBytes + 2 * sequences_.page_bytes + sequences_.state_bytes
                            : 0) +
                       kBytesPerThread * threads_ + kBytesPerGpu * gpus_) {
    if (sizing_.kv_cache && sizing_.kv_cache->share > kMostKvCacheShare)
      base::fail("--kv-cache may be at most {:.0f}% of memory", 100 * kMostKvCacheShare);
  }

  // The result exceeds `memory` if nothing smaller satisfies the settings.
  Budget within(std::uint64_t memory, std::vector<DenseGroup> streamed = {}) const {
    Budget budget{.slots = std::vector<std::uint32_t>(experts_.size_classes().size()),
                  .streamed = std::move(streamed)};
    const auto left_after = [memory](std::uint64_t bytes) {
      return memory - std::min(memory, bytes);
    };
    std::uint64_t base_bytes = left_after(weight_bytes(budget));
    if (sizing_.expert_cache) {
      // The default shares shrink to fit beside a cache of a given size.
      budget.slots = slots(sizing_.expert_cache->of(all_expert_bytes()));
      budget.compute = grant(memory, 0);
      const std::uint64_t spare = left_after(total_bytes(budget) + kHugePageBytes);
      base_bytes = std::min<std::uint64_t>(
          base_bytes, 0.9 * spare / (conversations_.default_share() + kScratchShare));
      budget.compute = grant(memory, base_bytes);
    } else {
      budget.compute = grant(memory, left_beside_networks(budget, memory, base_bytes));
      fill_with_slots(budget, memory);
    }
    budget = with_longest_stretch(budget, memory);
    make_room_for_towers(budget, memory);
    give_spare_to_conversations(budget, memory);
    budget.total_bytes = total_bytes(budget);
    budget.parts = parts(budget);
    return budget;
  }

  // The defaults grow with the memory, so this rises until it has caught up with them.
  std::uint64_t least(const std::vector<DenseGroup>& streamed = {}) const {
    std::uint64_t memory = 0;
    while (true) {
      const std::uint64_t needed = within(memory, streamed).total_bytes;
      if (needed <= memory) return memory;
      memory = base::round_up(needed, kMiB);
    }
  }

  // Whether a prompt would read the experts more often than it does by the largest chunks.
  bool starves_prompts(const Budget& budget) const {
    return wants_stretch(budget) &&
           budget.compute.pass_tokens() < std::min(budget.compute.context, kLargestChunk);
  }

  // Just above least(), the dense weights leave room for neither a stretch nor a large chunk. Some
  // of the `groups` then stream, if that makes the room. With a GPU it would cost too much, since a
  // streamed matrix runs on the CPU.
  std::uint64_t least_resident(std::span<const DenseGroup> groups) const {
    const std::uint64_t fitting = least();
    const auto is_short = [&](std::uint64_t more_mib, std::vector<DenseGroup> streamed = {}) {
      const std::uint64_t memory = fitting + more_mib * kMiB;
      const Budget budget = within(memory, std::move(streamed));
      return budget.total_bytes > memory || starves_prompts(budget);
    };
    if (gpus_ > 0 || !is_short(0) || least({groups.begin(), groups.end()}) > fitting ||
        is_short(0, fewest_to_stream(fitting, groups)))
      return fitting;
    std::uint64_t enough_mib = 1;
    while (is_short(enough_mib)) enough_mib *= 2;
    const auto steps = std::views::iota(enough_mib / 2, enough_mib + 1);
    return fitting + kMiB * *std::ranges::partition_point(steps, is_short);
  }

  // A resident byte of them saves a read for every token, which no cached expert does. But a
  // stretch saves a long prompt from reading the whole model for each chunk.
  std::vector<DenseGroup> fewest_to_stream(std::uint64_t memory,
                                           std::span<const DenseGroup> groups) const {
    const auto tight = static_cast<std::uint64_t>((1 - kStreamingSlackShare) * memory);
    const auto counts = std::views::iota(std::size_t{0}, groups.size());
    const auto enough = std::ranges::partition_point(counts, [&](std::size_t count) {
      if (within(tight, spread_groups(groups, count)).total_bytes > tight) return true;
      const Budget budget = within(memory, spread_groups(groups, count));
      const std::uint64_t affordable = kMostStretchShare * memory / buffers_.record_bytes();
      return wants_stretch(budget) &&
             budget.compute.pass_tokens() <
                 std::min<std::uint64_t>({budget.compute.context, kLongestStretch, affordable});
    });
    return spread_groups(groups, enough - counts.begin());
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
    return weight_bytes(WeightLayout(model_.plan, experts_, budget.streamed), budget);
  }

  // Of the weight segment and its bookkeeping.
  std::uint64_t weight_bytes(const WeightLayout& layout, const Budget& budget) const {
    return bookkeeping_bytes_ +
           base::round_up(layout.arena + experts_.arena_bytes(budget.slots), kHugePageBytes);
  }

  BudgetParts parts(const Budget& budget) const {
    const WeightLayout layout(model_.plan, experts_, budget.streamed);
    const std::uint64_t weights = weight_bytes(layout, budget);
    const auto segment_bytes = [this](const ComputeGrant& grant) {
      return base::round_up(sequences_.segment_bytes(grant), kHugePageBytes);
    };
    ComputeGrant plain = budget.compute;
    if (std::exchange(plain.stretch, 0) > 0 && plain.states > 0) plain.states -= kStatesEach;
    BudgetParts parts{.dense_bytes = bookkeeping_bytes_ + layout.arena,
                      .expert_cache_bytes = weights - bookkeeping_bytes_ - layout.arena,
                      .sequence_bytes = segment_bytes(plain),
                      .stretch_bytes = segment_bytes(budget.compute) - segment_bytes(plain),
                      .buffer_bytes = buffers_.bytes(budget.compute, threads_),
                      .tower_bytes = budget.parts.tower_bytes};
    parts.process_bytes =
        process_bytes_ +
        (weights + segment_bytes(budget.compute) + parts.buffer_bytes) / kBytesPerPageTableByte;
    return parts;
  }

  std::uint64_t total_bytes(const Budget& budget) const {
    const auto [dense, experts, sequences, stretch, buffers, towers, processes] = parts(budget);
    return dense + experts + sequences + stretch + buffers + towers + processes;
  }

  ComputeGrant grant(std::uint64_t memory, std::uint64_t left_bytes) const {
    if (model_.is_share)
      return {.prefill_chunk = sizing_.prefill_chunk.value_or(kLargestChunk), .workers = 1};
    ComputeGrant grant = sizing_.kv_cache ? conversations_.within(sizing_.kv_cache->of(memory))
                                          : conversations_.by_default(left_bytes);
    grant.kv_type = kv_type_of(model_, sizing_.kv_type);
    grant.workers = sizing_.workers;
    if (model_.is_encoder()) {  // which takes each input whole
      grant.prefill_chunk = std::max(sizing_.prefill_chunk.value_or(kEncoderChunk), grant.context);
      return grant;
    }
    grant.prefill_chunk = std::min(sizing_.prefill_chunk.value_or(kLargestChunk), grant.context);
    while (!sizing_.prefill_chunk && grant.prefill_chunk > kLeastChunk &&
           buffers_.bytes(grant, 0) >
               (holds_image(grant.prefill_chunk / 2) ? kScratchShare : kScratchShareForImages) *
                   left_bytes) {
      grant.prefill_chunk /= 2;
    }
    return grant;
  }

  // A dense model reads each uncached feed-forward network for every token. So the default shares
  // shrink until all of those fit, or the context is short. A GPU may hold the ones that RAM lacks.
  std::uint64_t left_beside_networks(Budget budget, std::uint64_t memory,
                                     std::uint64_t left_bytes) const {
    if (model_.is_share || gpus_ > 0 || most_experts(model_.plan) > 1) return left_bytes;
    const std::uint64_t least = std::min(left_bytes, conversations_.left_for(kLeastContextOfDense));
    const auto steps = std::views::iota(std::uint64_t{0}, (left_bytes - least) / kMiB + 1);
    const auto enough = std::ranges::partition_point(steps, [&](std::uint64_t step) {
      budget.compute = grant(memory, left_bytes - step * kMiB);
      fill_with_slots(budget, memory);
      return budget.slots != slots(all_expert_bytes());
    });
    return enough == steps.end() ? least : left_bytes - *enough * kMiB;
  }

  bool holds_image(std::uint32_t chunk) const {
    return !model_.sees_whole_images() || chunk >= model_.senses.vision.value().most_tokens;
  }

  // Spare memory costs nothing until it is used. What that lacks, the expert cache lends once there
  // are spans, so a tower never raises what text needs. The gateway's part comes first.
  void make_room_for_towers(Budget& budget, std::uint64_t memory) const {
    const std::uint64_t usable = memory > ram_bytes_ ? kMemoryShare * ram_bytes_ : memory;
    const std::uint64_t needed = intake_bytes_ + towers_.working_bytes;
    const std::uint64_t spare =
        std::min(room_beside(budget, usable), needed + towers_.weight_bytes);
    budget.parts.tower_bytes = spare;
    if (spare < needed) {
      const std::uint64_t arena = experts_.arena_bytes(budget.slots);
      const std::uint64_t most =
          std::min(kMostTowerShare * arena + intake_bytes_, kMostMediaShare * arena);
      const std::vector fewer = slots(arena - std::min(needed - spare + kHugePageBytes, most));
      const std::uint64_t kept = experts_.arena_bytes(fewer) + kHugePageBytes;
      if (kept < arena && spare + arena - kept > intake_bytes_) {
        budget.slots_beside_towers = fewer;
        budget.lent_tower_bytes = arena - kept;
      }
    }
    const std::uint64_t room = spare + budget.lent_tower_bytes;
    budget.compute.tower_bytes = room - std::min(room, intake_bytes_);
  }

  // The sequence segment takes its memory as it is used, so the room costs nothing until then.
  void give_spare_to_conversations(Budget& budget, std::uint64_t memory) const {
    if (model_.is_share || model_.pooler || sizing_.kv_cache) return;
    if (!sizing_.expert_cache && budget.slots != slots(all_expert_bytes())) return;
    if (memory > ram_bytes_) memory = kMemoryShare * ram_bytes_;
    const ComputeGrant usual = budget.compute;
    const std::uint64_t most_pages =
        std::min(kMostSparePages, kMostSpareContexts * pages_for(usual.context));
    // Pages also take some of compute's buffers and of the page tables.
    for (std::uint64_t room = memory - std::min(memory, total_bytes(budget)); room > 0;) {
      conversations_.add(budget.compute, room, most_pages);
      const std::uint64_t total = total_bytes(budget);
      if (total <= memory) return;
      room -= std::min(room, base::round_up(total - memory, kMiB));
      budget.compute = usual;
    }
  }

  std::uint64_t room_beside(const Budget& budget, std::uint64_t memory) const {
    const std::uint64_t room = memory - std::min(memory, total_bytes(budget) + kHugePageBytes);
    return room - room / kBytesPerPageTableByte;
  }

  void fill_with_slots(Budget& budget, std::uint64_t memory) const {
    std::ranges::fill(budget.slots, 0);
    budget.slots = slots(room_beside(budget, memory));
  }

  // Experts may have to cross a bus, if not to come from disk. A pass has too few of them to keep
  // several workers busy.
  bool wants_stretch(const Budget& budget) const {
    const auto holds_all = [](std::uint32_t slots, const SizeClass& size) {
      return slots >= size.experts;
    };
    return budget.compute.workers == 0 && !model_.pooler &&
           (gpus_ > 0 || !std::ranges::equal(budget.slots, experts_.size_classes(), holds_all));
  }

  // The longest one whose rows fit in memory that is spare, and in the slots that can be lent.
  Budget with_stretch(const Budget& budget, std::uint64_t memory) const {
    if (!wants_stretch(budget)) return budget;
    const auto classes = experts_.size_classes();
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

  // A default chunk gives up some of its scratch memory, if a context then takes fewer stretches.
  Budget with_longest_stretch(Budget budget, std::uint64_t memory) const {
    const auto stretches = [](const Budget& each) {
      return base::divide_up(std::min(each.compute.context, kLongestStretch),
                             each.compute.pass_tokens());
    };
    Budget best = with_stretch(budget, memory);
    while (!sizing_.prefill_chunk && best.compute.stretch > 0 && stretches(best) > 1 &&
           budget.compute.prefill_chunk >= 2 * kLeastEfficientChunk &&
           holds_image(budget.compute.prefill_chunk / 2)) {
      budget.compute.prefill_chunk /= 2;
      if (Budget other = with_stretch(budget, memory); stretches(other) < stretches(best))
        best = std::move(other);
    }
    return best;
  }

  std::uint64_t all_expert_bytes() const {
    std::uint64_t bytes = 0;
    for (const SizeClass& size : experts_.size_classes())
      bytes += size.most_slots() * size.slot_bytes;
    return bytes;
  }

  std::vector<std::uint32_t> slots(std::uint64_t arena_bytes) const {
    return experts_.slots_within(arena_bytes);
  }

  const families::Model& model_;
  Sizing sizing_;
  ExpertTable experts_;
  std::uint64_t bookkeeping_bytes_ = BookkeepingLayout(model_.plan, experts_).end;
  SequenceLayout sequences_;
  ConversationRoom conversations_{model_, sizing_, sequences_};
  ComputeMemory buffers_;
  std::uint64_t threads_;
  TowerNeeds towers_;
  std::uint64_t intake_bytes_;
  std::uint64_t ram_bytes_;
  std::uint64_t gpus_;
  std::uint64_t process_bytes_;
};

// For a `memory` that does not hold the defaults, and room for prompts, beside all the dense
// weights.
Budget tight_budget(const Planner& planner, const families::Model& model, std::uint64_t memory,
                    bool is_asked) {
  const std::vector<DenseGroup> groups = streamable_groups(model);
  // The defaults grow in steps, and a little more than the least may not hold the next one.
  const std::uint64_t resident = planner.least_resident(groups);
  if (resident <= memory) return planner.within(resident);
  const std::uint64_t streaming = planner.least(groups);
  if (streaming > memory) {
    base::fail("{} of memory{} is too small: with these settings the model needs --memory {}M{}",
               base::format_bytes(memory), is_asked ? "" : ", from what is free,",
               std::min(resident, streaming) / kMiB,
               streaming < resident
                   ? fmt::format(", and {}M to keep its dense weights in RAM", resident / kMiB)
                   : "");
  }
  Budget budget = planner.within(memory, planner.fewest_to_stream(memory, groups));
  return budget.total_bytes <= memory ? budget : planner.within(streaming, groups);
}

// The same, where it is settled which of them stream.
Budget tight_budget(const Planner& planner, const std::vector<DenseGroup>& streamed,
                    std::uint64_t memory) {
  const std::uint64_t least = planner.least(streamed);
  if (least > memory) {
    base::fail(
        "{} of memory is too small: with these settings, and the dense weights that are in RAM "
        "now, the model needs --memory {}M",
        base::format_bytes(memory), least / kMiB);
  }
  return planner.within(least, streamed);
}

}  // namespace

base::BudgetOptions filled_in(base::BudgetOptions options, const base::Host& host) {
  options.threads = options.threads.value_or(host.cores);
  options.gpus = options.gpus.value_or(host.gpus);
  return options;
}

std::uint64_t memory_bound(const Sizing& sizing, const base::Host& host) {
  return sizing.memory ? sizing.memory->of(host.ram_bytes) : kMemoryShare * host.available_bytes;
}

std::uint64_t least_kv_cache(const families::Model& model, const Sizing& sizing) {
  if (model.is_share) return 0;
  const SequenceLayout layout(model, sizing.kv_type);
  return layout.segment_bytes(ConversationRoom{model, sizing, layout}.least());
}

std::uint64_t least_memory(const families::Model& model, const base::BudgetOptions& options,
                           const base::Host& host) {
  const Planner planner(model, options, host);
  return std::min(planner.least(), planner.least(streamable_groups(model)));
}

std::uint64_t least_resident_memory(const families::Model& model,
                                    const base::BudgetOptions& options, const base::Host& host) {
  return Planner(model, options, host).least_resident(streamable_groups(model));
}

Budget plan_budget(const families::Model& model, const base::BudgetOptions& options,
                   const base::Host& host, const std::optional<std::vector<DenseGroup>>& streamed) {
  const Sizing& sizing = options.sizing;
  if (sizing.context > model.max_context) {
    base::fail("--context {} is more than the model's {}", *sizing.context, model.max_context);
  }
  const std::uint64_t memory = memory_bound(sizing, host);
  const Planner planner(model, options, host);
  planner.check_expert_cache();
  Budget budget = planner.within(memory, streamed.value_or(std::vector<DenseGroup>()));
  if (streamed) {
    if (budget.total_bytes > memory) budget = tight_budget(planner, *streamed, memory);
  } else if (budget.total_bytes > memory ||
             (planner.starves_prompts(budget) &&
              memory < planner.least_resident(streamable_groups(model)))) {
    budget = tight_budget(planner, model, memory, sizing.memory.has_value());
  }
  budget.asked = filled_in(options, host);
  if (const std::uint64_t least = least_kv_cache(model, sizing);
      sizing.kv_cache && sizing.kv_cache->of(memory) < least) {
    base::fail("a KV cache of {} is too small: a context of {} tokens needs --kv-cache {}K",
               base::format_bytes(sizing.kv_cache->of(memory)), budget.compute.context,
               base::divide_up(least, kKiB));
  }
  if (budget.total_bytes > host.ram_bytes) {
    base::fail(
        "these settings take {} of memory, and the machine or its cgroup has {}; lower --memory",
        base::format_bytes(budget.total_bytes), base::format_bytes(host.ram_bytes));
  }
  return budget;
}

}  // namespace larder::store
