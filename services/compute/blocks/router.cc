#include "services/compute/blocks/router.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>

#include "kernels/reference/math.h"

namespace larder::compute {
namespace {

using Groups = std::bitset<families::kMaxExpertGroups>;

// Of those below `count` that `allowed` admits, into the `expert` of each of `best`.
template <typename Score, typename Allowed>
void choose(std::size_t count, Score score, Allowed allowed, std::span<Assignment> best) {
  std::size_t seen = 0;
  for (std::uint32_t index = 0; index < count; ++index) {
    if (!allowed(index)) continue;
    std::size_t at = std::min(seen++, best.size());
    for (; at > 0 && score(index) > score(best[at - 1].expert); --at) {
      if (at < best.size()) best[at] = best[at - 1];
    }
    if (at < best.size()) best[at].expert = index;
  }
}

template <typename Score>
Groups choose_groups(const families::Router& router, std::size_t group_size, Score score) {
  if (router.groups == router.top_k_groups) return Groups().set();
  const auto any = [](std::size_t) { return true; };
  std::array<float, families::kMaxExpertGroups> sums{};
  for (std::size_t group = 0; group < router.groups; ++group) {
    const auto within = [&](std::size_t i) { return score(group * group_size + i); };
    std::array<Assignment, 2> two;
    choose(group_size, within, any, two);
    sums[group] = within(two[0].expert) + within(two[1].expert);
  }
  std::array<Assignment, families::kMaxExpertGroups> best;
  choose(
      router.groups, [&](std::size_t group) { return sums[group]; }, any,
      std::span(best).first(router.top_k_groups));
  Groups groups;
  for (std::size_t i = 0; i < router.top_k_groups; ++i) groups.set(best[i].expert);
  return groups;
}

}  // namespace

void route(const kernels::Kernels& kernels, const families::Router& router, const float* bias,
           std::uint32_t token, std::span<float> logits, std::span<Assignment> picks) {
  const std::size_t experts = logits.size() - router.shared_scores;
  const std::uint32_t group_size = experts / router.groups;
  const auto pick = [&] {
    if (!router.by_token.empty()) {
      for (std::size_t i = 0; i < picks.size(); ++i)
        picks[i].expert = router.by_token[token * picks.size() + i];
      return;
    }
    const auto score = [&](std::size_t expert) {
      return bias != nullptr ? logits[expert] + bias[expert] : logits[expert];
    };
    const Groups groups = choose_groups(router, group_size, score);
    choose(
        experts, score,
        [&](std::uint32_t expert) { return groups.all() || groups[expert / group_size]; }, picks);
    std::ranges::sort(picks, {}, &Assignment::expert);
  };

  float total = 1;
  if (router.scoring == families::Scoring::kSigmoid) {
    kernels.activate(kernels::Gating::kSigmoid, logits.data(), nullptr, logits.size());
    pick();
  } else if (router.scoring == families::Scoring::kSqrtSoftplus) {
    for (float& logit : logits)
      logit = static_cast<float>(std::sqrt(kernels::math::softplus(logit)));
    pick();
  } else {
    pick();  // before exp, which would round close logits together
    const float largest = kernels.largest(logits.data(), logits.size());
    total = kernels.exp_and_sum(logits.data(), largest, logits.size(), logits.data());
  }
  if (router.renormalise) {
    total = 1e-20F;
    for (const Assignment& one : picks) total += logits[one.expert];
    for (const float score : logits.subspan(experts)) total += score;
  }
  for (Assignment& one : picks) one.weight = logits[one.expert] / total * router.scale;
  for (float& score : logits.subspan(experts)) score = score / total * router.scale;
}

}  // namespace larder::compute
