#include "services/compute/drafts/head_drafter.h"

#include <algorithm>
#include <array>

namespace larder::compute {
namespace {

// For each depth. The head was trained on the model's hidden states, and not on its own.
constexpr std::array<double, Evidence::kHeadKinds> kHeadPriors{0.8, 0.65, 0.55};

Evidence head_evidence(std::size_t depth) {
  return {Evidence::kMatchKinds + depth, kHeadPriors[depth]};
}

// With the row at `position`.
bool goes_deeper(const Subject& subject, std::size_t position, double price) {
  const std::size_t depth = subject.forecast->drafts().size();
  return depth < std::min(kHeadPriors.size(), subject.most_drafts) &&
         position / kernels::kPageKeys < subject.pages.size() &&
         subject.forecast->next_chance(head_evidence(depth)) > price;
}

}  // namespace

HeadDrafter::HeadDrafter(Executor& head, bool has_state, const kernels::Kernels& kernels,
                         std::size_t most_subjects, std::function<void()> check_in)
    : head_(head),
      has_state_(has_state),
      kernels_(kernels),
      most_subjects_(
          std::min(most_subjects, head.most_rows() / (has_state ? kHeadPriors.size() : 1))),
      width_(head.input(0).width),
      step_{.check_in = std::move(check_in)},
      hidden_(most_subjects_ * kHeadPriors.size() * width_) {
  chains_.reserve(most_subjects_);
  step_.rows.reserve(head.most_rows());
}

// The head's rows are those of `all` from `first`, and may begin or end inside a sequence's. What
// it has so far waits in the next state that the sequence leaves, whose own row comes later.
void HeadDrafter::pass_states_on(std::span<const StepRow> all, std::size_t first) {
  const auto next_state = [&](std::size_t row) {
    while (all[row].state_after == nullptr) ++row;
    return all[row].state_after;
  };
  const std::uint32_t skipped = all[first].earlier_rows;
  const std::byte* before = skipped > 0 ? next_state(first - 1) : all[first].state_before;
  for (std::size_t i = 0; i < step_.rows.size() && step_.rows[i].earlier_rows == skipped + i; ++i) {
    step_.rows[i].earlier_rows = i;
    step_.rows[i].state_before = before;
  }
  step_.rows.back().state_after = next_state(first + step_.rows.size() - 1);
}

void HeadDrafter::follow(const Step& step, std::size_t first, const Rows& hidden,
                         const TrailOf& trail_of) {
  const auto rows = std::span(step.rows).subspan(first, hidden.count);
  const Rows before = head_.input(rows.size());
  for (std::size_t start = 0, end = 1; end <= rows.size(); ++end) {
    if (end < rows.size() && rows[end].earlier_rows > 0) continue;
    Trail& trail = trail_of(first + start);
    const float* earlier = trail.before(rows[start].position);
    earlier != nullptr ? std::copy_n(earlier, hidden.width, before[start])
                       : std::fill_n(before[start], hidden.width, 0.0F);
    std::copy(hidden[start], hidden[end - 1], before[start + 1]);
    // A decode step may end at any of its rows.
    const std::size_t kept = step.use == store::Use::kDecode ? start : end - 1;
    trail.keep(rows[kept].position, hidden.part(kept, end - kept));
    start = end;
  }
  step_.use = step.use;
  step_.rows.assign(rows.begin(), rows.end());
  for (StepRow& row : step_.rows) row.wants_logits = true;  // so that none is dropped
  if (has_state_) pass_states_on(step.rows, first);
  head_.run_first_branch(step_);  // its attention alone, which fills the KV cache
}

void HeadDrafter::start(const Subject& subject, double price) {
  const auto position = static_cast<std::uint32_t>(subject.tokens.size() - 1);
  const float* earlier = subject.trail->before(position);
  if (earlier == nullptr || !subject.is_worth_drafting(head_evidence(0), price)) return;
  subject.forecast->clear();
  chains_.push_back({&subject, &hidden_[chains_.size() * kHeadPriors.size() * width_]});
  std::copy_n(earlier, width_, chains_.back().hidden);
}

void HeadDrafter::add_row(const Chain& chain, std::size_t depth, std::size_t earlier_rows) {
  const Subject& subject = *chain.subject;
  const std::span<const Draft> drafts = subject.forecast->drafts();
  const std::size_t row = step_.rows.size();
  std::copy_n(chain.hidden + depth * width_, width_, head_.input(row + 1)[row]);
  step_.rows.push_back({.token = static_cast<std::uint32_t>(depth == 0 ? subject.tokens.back()
                                                                       : drafts[depth - 1].token),
                        .position = static_cast<std::uint32_t>(subject.tokens.size() - 1 + depth),
                        .pages = subject.pages.data(),
                        .wants_logits = depth == drafts.size(),
                        .earlier_rows = static_cast<std::uint32_t>(earlier_rows),
                        .state_before = has_state_ ? subject.state : nullptr,
                        .axes = subject.axes});
}

// It keeps the chains that go on. Drafting leaves no state, so a head that has one starts each
// time from the sequence's, and its attention takes the chain's earlier rows again.
void HeadDrafter::draft_one_each(std::size_t depth, double price) {
  const std::size_t first = has_state_ ? 0 : depth;
  step_.rows.clear();
  for (const Chain& chain : chains_) {
    for (std::size_t each = first; each <= depth; ++each) add_row(chain, each, each - first);
  }
  const Rows logits = head_.run(step_), hidden = head_.input(logits.count);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < chains_.size(); ++i) {
    const Subject& subject = *chains_[i].subject;
    const std::optional<wire::TokenId> token = likeliest(kernels_, {logits[i], logits.width});
    if (!token) continue;
    subject.forecast->add(*token, head_evidence(depth));
    if (!goes_deeper(subject, subject.tokens.size() + depth, price)) continue;
    std::copy_n(hidden[i], width_, chains_[i].hidden + (depth + 1) * width_);
    chains_[kept++] = chains_[i];
  }
  chains_.resize(kept);
}

void HeadDrafter::propose(std::span<const Subject> subjects, double price) {
  chains_.clear();
  step_.use = store::Use::kDecode;
  for (const Subject& subject : subjects) {
    if (chains_.size() < most_subjects_) start(subject, price);
  }
  for (std::size_t depth = 0; !chains_.empty(); ++depth) draft_one_each(depth, price);
}

}  // namespace larder::compute
