#include "services/cli/steward/needs.h"

#include <algorithm>
#include <ranges>

#include "shared/base/error.h"
#include "shared/store/budget.h"
#include "shared/store/conversation_room.h"

namespace larder::cli {
namespace {

store::Budget plan_within(const families::Model& model, base::BudgetOptions options,
                          std::uint64_t bytes, const base::Host& host) {
  options.sizing.memory = base::Size{bytes};
  return store::plan_budget(model, options, host);
}

// The fewest whole MiB from `low` that are enough, or else `high`.
std::uint64_t find_least(std::uint64_t low, std::uint64_t high, const auto& is_enough) {
  const auto steps =
      std::views::iota(base::divide_up(low, base::kMiB),
                       std::max(base::divide_up(low, base::kMiB), high / base::kMiB));
  if (steps.empty() || !is_enough(steps.back() * base::kMiB)) return std::max(low, high);
  return base::kMiB * *std::ranges::partition_point(
                          steps, [&](std::uint64_t step) { return !is_enough(step * base::kMiB); });
}

}  // namespace

base::BudgetOptions fix_context(const families::Model& model, base::BudgetOptions options,
                                std::uint64_t total_bytes, const base::Host& host) {
  base::Sizing& sizing = options.sizing;
  if (model.pooler) sizing.context.reset();  // a chat's context would cost it gigabytes
  if (sizing.context) sizing.context = std::min(*sizing.context, model.max_context);
  if (sizing.kv_cache) sizing.kv_cache = base::Size{sizing.kv_cache->of(total_bytes)};
  if (const std::uint64_t least = store::least_memory(model, options, host); least > total_bytes) {
    base::fail("with these settings it needs {}, and `memory` leaves {} for models",
               base::format_bytes(least), base::format_bytes(total_bytes));
  }
  sizing.context = plan_within(model, options, total_bytes, host).compute.context;
  return options;
}

Needs measure_needs(const families::Model& model, const base::BudgetOptions& options,
                    std::uint64_t total_bytes, const base::Host& host) {
  Needs needs{.least = store::least_resident_memory(model, options, host)};
  if (needs.least > total_bytes)
    return {store::least_memory(model, options, host), host.ram_bytes, host.ram_bytes};
  // Less than all the RAM, so that one which would take any amount is seen to.
  const std::uint64_t most = std::max(needs.least, host.ram_bytes - host.ram_bytes / 16);
  const store::Budget best = plan_within(model, options, std::max(most, host.ram_bytes), host);
  if (plan_within(model, options, most, host).slots != best.slots)
    return {needs.least, host.ram_bytes, host.ram_bytes};
  needs.whole = find_least(needs.least, most, [&](std::uint64_t bytes) {
    return plan_within(model, options, bytes, host).slots == best.slots;
  });
  const std::uint64_t pages = std::min<std::uint64_t>(
      best.compute.sequence_pages, store::pages_for(best.compute.context) * best.compute.parallel);
  needs.wanted = find_least(needs.whole, most, [&](std::uint64_t bytes) {
    const store::Budget budget = plan_within(model, options, bytes, host);
    return budget.slots == best.slots && budget.slots_beside_towers.empty() &&
           budget.compute.tower_bytes >= best.compute.tower_bytes &&
           budget.compute.prefill_chunk >= best.compute.prefill_chunk &&
           budget.compute.sequence_pages >= pages;
  });
  return needs;
}

std::uint64_t best_within(const families::Model& model, const base::BudgetOptions& options,
                          const Needs& needs, std::uint64_t share_bytes, const base::Host& host) {
  if (share_bytes <= needs.whole) return share_bytes;
  return plan_within(model, options, share_bytes, host).slots ==
                 plan_within(model, options, needs.whole, host).slots
             ? share_bytes
             : needs.whole;
}

}  // namespace larder::cli
