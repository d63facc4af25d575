#include "services/compute/drafts/drafter.h"

#include <algorithm>

namespace larder::compute {

bool Subject::is_worth_drafting(Evidence first, double price) const {
  const std::span<const Draft> others = forecast->drafts();
  return most_drafts > 0 &&
         forecast->chance(first) > std::max(price, others.empty() ? 0 : others.front().chance);
}

std::optional<wire::TokenId> likeliest(const kernels::Kernels& kernels,
                                       std::span<const float> logits) {
  const auto best = std::ranges::find(logits, kernels.largest(logits.data(), logits.size()));
  return best == logits.end() ? std::nullopt : std::optional<wire::TokenId>(best - logits.begin());
}

}  // namespace larder::compute
