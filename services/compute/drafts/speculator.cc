#include "services/compute/drafts/speculator.h"

#include <algorithm>

namespace larder::compute {
namespace {

// Of the first draft that is not chosen yet.
double chance_of_next(const Subject& subject) {
  const auto rest = subject.forecast->drafts().subspan(subject.forecast->chosen().size());
  return rest.empty() ? 0 : rest.front().chance;
}

}  // namespace

void Speculator::plan(std::span<const Subject> subjects) {
  if (mode_ == base::Switch::kOff || subjects.empty()) return;
  const double price = mode_ == base::Switch::kOn ? policy::DraftPayoff::kLeastPrice
                                                  : payoff_.price(subjects.size());
  for (const Subject& subject : subjects) subject.forecast->start_after(subject.tokens);
  for (Drafter* drafter : drafters_) drafter->propose(subjects, price);
  choose(subjects, price);
}

// The likeliest first, for as long as each raises the step's expected tokens for its time.
void Speculator::choose(std::span<const Subject> subjects, double price) const {
  double tokens = subjects.size(), time = subjects.size();
  for (std::size_t row = 0; row < rows_; ++row) {
    const Subject& best = *std::ranges::max_element(subjects, {}, chance_of_next);
    const double chance = chance_of_next(best);
    if (chance <= price * tokens / time) return;
    best.forecast->choose(best.forecast->chosen().size() + 1);
    tokens += chance;
    time += price;
  }
}

}  // namespace larder::compute
