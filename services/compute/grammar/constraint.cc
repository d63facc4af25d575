#include "services/compute/grammar/constraint.h"

#include <algorithm>
#include <utility>

#include "shared/base/error.h"

namespace larder::compute {
namespace {

constexpr std::size_t kMostMasks = 64;

bool is_empty(const TokenMask& mask) {
  return std::ranges::all_of(mask, [](std::uint64_t word) { return word == 0; });
}

}  // namespace

Constraint::Constraint(const wire::Generate& request, Matcher& matcher)
    : request_(request),
      matcher_(matcher),
      tree_(matcher.tree),
      automaton_(request.grammar),
      state_(automaton_.start()),
      position_(request.prompt_length) {
  if (!tree_) base::fail("a grammar came before the vocabulary");
  if (state_ == Automaton::kDead) base::fail("the grammar allows no answer");
  const auto is_known = [this](wire::TokenId token) { return tree_->has(token); };
  if (!std::ranges::all_of(request.reasoning_budget.ending, is_known))
    base::fail("the end of reasoning has a token outside the vocabulary");
  matcher_.constraints.push_back(this);
  watch_budget();
}

Constraint::~Constraint() {
  matcher_.bytes -= bytes_;
  std::erase(matcher_.constraints, this);
}

void Constraint::watch_budget() {
  const wire::ReasoningBudget& budget = request_.reasoning_budget;
  const bool is_ending = ending_start_ && position_ < *ending_start_ + budget.ending.size();
  if (!is_ending && position_ - request_.prompt_length >= budget.tokens &&
      automaton_.is_reasoning(state_))
    ending_start_ = position_;
}

void Constraint::catch_up() {
  make_room();
  while (position_ < request_.tokens.size()) {
    automaton_.renew_work();
    for (const char byte : tree_->bytes(request_.tokens[position_++])) {
      state_ = automaton_.next(state_, byte);
      if (automaton_.is_full()) automaton_.compact({&state_, 1});
    }
    if (state_ == Automaton::kDead) base::fail("the answer so far does not follow the grammar");
    watch_budget();
  }
  count_bytes();
}

bool Constraint::is_complete() {
  catch_up();
  return automaton_.must_end(state_);
}

const TokenMask& Constraint::allowed_by_grammar() {
  const auto drop_stale_masks = [this] {
    if (std::exchange(masks_compactions_, automaton_.compactions()) != automaton_.compactions())
      masks_.clear();
  };
  drop_stale_masks();
  if (const auto known = masks_.find(state_); known != masks_.end()) return known->second;
  TokenMask mask = tree_->allowed(automaton_, state_);
  drop_stale_masks();
  if (masks_.size() == kMostMasks) masks_.clear();
  return masks_[state_] = std::move(mask);
}

const TokenMask& Constraint::mask() {
  catch_up();
  const std::vector<wire::TokenId>& ending = request_.reasoning_budget.ending;
  const std::size_t since_ending = ending_start_ ? position_ - *ending_start_ : SIZE_MAX;
  mask_ = allowed_by_grammar();
  if (since_ending < ending.size()) {
    std::ranges::fill(mask_, 0);
    allow(mask_, ending[since_ending]);
  } else if (automaton_.may_end(state_) && (since_ending > ending.size() || is_empty(mask_))) {
    // So an answer follows reasoning that was cut short.
    for (const wire::TokenId stop : request_.stop_tokens) {
      if (tree_->has(stop)) allow(mask_, stop);
    }
  }
  count_bytes();
  if (is_empty(mask_)) base::fail("the vocabulary cannot spell what the grammar requires");
  return mask_;
}

void Constraint::count_bytes() {
  const std::size_t mask_bytes = mask_.capacity() * sizeof mask_[0];
  matcher_.bytes -= bytes_;
  bytes_ = automaton_.bytes() + (masks_.size() + 1) * mask_bytes;
  matcher_.bytes += bytes_;
}

void Constraint::forget() {
  automaton_.compact({&state_, 1});
  masks_.clear();
  mask_ = TokenMask();
  count_bytes();
  least_bytes_ = bytes_;
}

// Those that have remembered most forget first. If what they cannot forget is too much, a request
// that has more than its share of it fails.
void Constraint::make_room() {
  const auto spare_bytes = [](const Constraint* one) {
    return one->bytes_ - std::min(one->bytes_, one->least_bytes_);
  };
  while (matcher_.bytes > Matcher::kCacheBytes) {
    Constraint* largest = std::ranges::max(matcher_.constraints, {}, spare_bytes);
    if (spare_bytes(largest) == 0) break;
    largest->forget();
  }
  if (matcher_.bytes > Matcher::kCacheBytes &&
      bytes_ > Matcher::kCacheBytes / matcher_.constraints.size())
    fail_as_too_ambiguous();
}

}  // namespace larder::compute
