#include "services/compute/drafts/speculator.h"

#include <algorithm>

#include "shared/base/error.h"
#include "shared/base/log.h"

namespace larder::compute {
namespace {

// After a drafter has failed.
constexpr std::size_t kRestSteps = 1024;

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
  for (Source& source : sources_) ask(source, subjects, price);
  choose(subjects, price);
}

void Speculator::ask(Source& source, std::span<const Subject> subjects, double price) {
  if (source.steps_to_rest > 0) --source.steps_to_rest;
  if (source.steps_to_rest > 0) return;
  try {
    source.drafter->propose(subjects, price);
  } catch (const base::Error& error) {
    base::log_warning("resting the draft head: {}", error.what());
    source.steps_to_rest = kRestSteps;
  }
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
