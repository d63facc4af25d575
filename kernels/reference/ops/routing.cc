#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/reference/math.h"
#include "kernels/reference/ops.h"

namespace larder::kernels::reference {
namespace {

// What stickiness looks back over. A change to its form also changes the name in store::salt_with.
constexpr std::uint32_t kRecentTokens = 32;

using Groups = std::bitset<ops::kMaxExpertGroups>;

// Of those below `count` that `allowed` admits, the best first. Ties go to the lower.
template <typename Score, typename Allowed>
void top_k(std::size_t count, Score score, Allowed allowed, std::span<std::uint32_t> best) {
  std::size_t seen = 0;
  for (std::uint32_t index = 0; index < count; ++index) {
    if (!allowed(index)) continue;
    std::size_t at = std::min(seen++, best.size());
    for (; at > 0 && score(index) > score(best[at - 1]); --at) {
      if (at < best.size()) best[at] = best[at - 1];
    }
    if (at < best.size()) best[at] = index;
  }
  assert(seen >= best.size());
}

template <typename Score>
Groups top_groups(const ops::Router& router, std::size_t group_size, Score score) {
  if (router.groups == router.top_k_groups) return Groups().set();
  const auto any = [](std::size_t) { return true; };
  std::array<float, ops::kMaxExpertGroups> sums{};
  for (std::size_t group = 0; group < router.groups; ++group) {
    const auto within = [&](std::size_t i) { return score(group * group_size + i); };
    std::array<std::uint32_t, 2> two{};
    top_k(group_size, within, any, two);
    sums[group] = within(two[0]) + within(two[1]);
  }
  std::array<std::uint32_t, ops::kMaxExpertGroups> best{};
  const auto sum_of = [&](std::size_t group) { return sums[group]; };
  top_k(router.groups, sum_of, any, std::span(best).first(router.top_k_groups));
  Groups groups;
  for (std::size_t i = 0; i < router.top_k_groups; ++i) groups.set(best[i]);
  return groups;
}

template <typename Score>
void select_within(const Groups& groups, std::size_t group_size, std::size_t experts, Score score,
                   std::span<std::uint32_t> ids) {
  const auto allowed = [&](std::uint32_t id) { return groups.all() || groups[id / group_size]; };
  top_k(experts, score, allowed, ids);
  std::ranges::sort(ids);
}

// Null for none.
const float* selection_bias(const ops::Router& router, const ops::Frame& frame,
                            const ops::StepRow& row) {
  return row.embedding != nullptr && !router.span_bias.empty()
             ? router.span_bias.data()
             : frame.numbers(router.selection_bias);
}

// Returns the groups that it chose from.
Groups select_experts(const ops::Router& router, const float* bias, std::uint32_t token,
                      std::span<const float> scores, std::span<std::uint32_t> ids) {
  if (!router.by_token.empty()) {
    std::copy_n(&router.by_token[token * ids.size()], ids.size(), ids.begin());
    return {};
  }
  const auto score = [&](std::size_t id) {
    return bias != nullptr ? scores[id] + bias[id] : scores[id];
  };
  const std::size_t group_size = scores.size() / router.groups;
  const Groups groups = top_groups(router, group_size, score);
  select_within(groups, group_size, scores.size(), score, ids);
  return groups;
}

std::span<ops::StoredPick> picks_at(const ops::SlotPlace& slot, const ops::StepRow& row,
                                    std::uint32_t position) {
  auto* first = reinterpret_cast<ops::StoredPick*>(row.pages[position / kPageKeys] + slot.offset);
  return {first + position % kPageKeys * slot.picks, slot.picks};
}

// Replaces the router's own picks. An expert's recency gains 1/4 if the token before picked it, 1/6
// for the one before that, and so on, up to 1. The bonus is on the scale of the weights, and not of
// the logits, so that the light picks give way and the heavy ones stay.
void select_sticky(const ops::Route& op, const ops::Frame& frame, const ops::StepRow& row,
                   const Groups& groups, std::span<const float> scores,
                   std::span<std::uint32_t> ids) {
  const ops::Router& router = *op.router;
  assert(scores.size() <= ops::kMaxExperts);
  std::array<float, ops::kMaxExperts> sums;
  std::fill_n(sums.begin(), scores.size(), 0.0F);
  const std::uint32_t end = row.position - (op.is_prediction ? row.earlier_rows : 0);
  for (std::uint32_t age = 1; age <= std::min(end, kRecentTokens); ++age) {
    const float gain = 0.5F / static_cast<float>(age + 1);
    for (const ops::StoredPick id : picks_at(frame.slots[*router.picks], row, end - age)) {
      if (id < scores.size()) sums[id] += gain;  // or else it was dropped
    }
  }
  float own = 0;
  for (const std::uint32_t id : ids) own += scores[id];
  const float bonus =
      row.dials.stickiness * router.stickiness_share * (own / static_cast<float>(ids.size()));
  const float* bias = selection_bias(router, frame, row);
  assert(bias == nullptr || router.scoring != ops::Scoring::kSoftmax);  // it would be on logits
  for (std::size_t id = 0; id < scores.size(); ++id) {
    const float score = bias != nullptr ? scores[id] + bias[id] : scores[id];
    sums[id] = score + bonus * std::min(sums[id], 1.0F);
  }
  const auto sum_of = [&](std::size_t id) { return sums[id]; };
  select_within(groups, scores.size() / router.groups, scores.size(), sum_of, ids);
}

// Of equal weights, the higher id goes first. Those that stay take over the weight of the others.
void drop_lightest(const Dials& dials, std::span<std::uint32_t> ids, std::span<float> weights) {
  const std::size_t most = dials.top_k > 0 ? dials.top_k : ids.size();
  if (most >= ids.size() && dials.top_p >= 1) return;
  const auto sum = [&] { return std::accumulate(weights.begin(), weights.end(), 0.0F); };
  const float total = sum();
  std::size_t kept = ids.size();
  for (; kept > 1; --kept) {
    std::size_t lightest = 0;
    for (std::size_t i = 1; i < kept; ++i) {
      if (weights[i] <= weights[lightest]) lightest = i;
    }
    const bool is_spare = dials.top_p < 1 && sum() - weights[lightest] >= dials.top_p * total;
    if (kept <= most && !is_spare) break;
    std::shift_left(ids.begin() + lightest, ids.end(), 1);
    std::shift_left(weights.begin() + lightest, weights.end(), 1);
    ids.back() = ops::kNoExpert;
    weights.back() = 0;
  }
  const float left = sum();
  if (left == 0) return;
  for (float& weight : weights.first(kept)) weight *= total / left;
}

bool is_sticky(const ops::Route& op, const ops::StepRow& row) {
  return op.router->picks && row.dials.stickiness > 0;
}

void route_row(const ops::Route& op, const ops::Frame& frame, std::size_t index) {
  const ops::Router& router = *op.router;
  const Kernels& kernels = frame.kernels;
  const ops::StepRow& row = frame.rows[index];
  const std::span logits = frame.row(op.logits, index);
  const std::span ids = frame.row<std::uint32_t>(op.ids, index);
  const std::span weights = frame.row(op.weights, index);
  const std::span shared = logits.last(router.shared_scores);
  const std::span routed = logits.first(logits.size() - shared.size());
  if (router.logits.bias)
    kernels.add_scaled(logits.data(), frame.numbers(router.logits.bias), 1, logits.size());
  if (router.scoring == ops::Scoring::kSigmoid)
    kernels.activate(Gating::kSigmoid, logits.data(), nullptr, logits.size());
  if (router.scoring == ops::Scoring::kSqrtSoftplus) {
    for (float& logit : logits) logit = static_cast<float>(std::sqrt(math::softplus(logit)));
  }
  // Before a softmax, whose exp would round close logits together.
  const Groups groups =
      select_experts(router, selection_bias(router, frame, row), row.token, routed, ids);
  float total = 1;
  if (router.scoring == ops::Scoring::kSoftmax) {
    const float largest = kernels.largest(logits.data(), logits.size());
    total = kernels.exp_and_sum(logits.data(), largest, logits.size(), logits.data());
  }
  if (router.renormalise) {
    total = 1e-20F;
    for (const std::uint32_t id : ids) total += logits[id];
    for (const float score : shared) total += score;
  }
  // After the total, so that a pick that stays has the weight that it would have had.
  if (is_sticky(op, row)) select_sticky(op, frame, row, groups, routed, ids);
  for (std::size_t i = 0; i < ids.size(); ++i) weights[i] = logits[ids[i]] / total * router.scale;
  for (float& score : shared) score = score / total * router.scale;
  drop_lightest(row.dials, ids, weights);
  if (!router.expert_scales) return;
  for (std::size_t i = 0; i < ids.size() && ids[i] != ops::kNoExpert; ++i)
    weights[i] *= frame.numbers(router.expert_scales)[ids[i]];
}

}  // namespace

void define(const ops::Route& op, const ops::Frame& frame, std::size_t row) {
  if (op.is_prediction || !is_sticky(op, frame.rows[row])) return route_row(op, frame, row);
  if (row > 0 && frame.rows[row].earlier_rows > 0) return;
  do {
    route_row(op, frame, row);
    const ops::StepRow& own = frame.rows[row];
    const std::span stored = picks_at(frame.slots[*op.router->picks], own, own.position);
    assert(stored.size() == op.ids.width);
    std::ranges::transform(frame.row<std::uint32_t>(op.ids, row), stored.begin(),
                           [](std::uint32_t id) { return static_cast<ops::StoredPick>(id); });
    ++row;
  } while (row < frame.rows.size() && frame.rows[row].earlier_rows > 0);
}

}  // namespace larder::kernels::reference
