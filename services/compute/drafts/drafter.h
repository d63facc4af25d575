// A source of draft tokens, for speculative decoding. They change no answer, only its speed.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "kernels/ops/frame.h"
#include "services/compute/drafts/forecast.h"
#include "services/compute/drafts/trail.h"

namespace larder::compute {

// A request in the coming decode step.
struct Subject {
  // Whether a first draft of this kind would be checked, in place of those that it has.
  bool is_worth_drafting(Evidence first, double price) const;

  std::span<const wire::TokenId> tokens;
  std::size_t most_drafts = 0;
  Forecast* forecast = nullptr;
  const Trail* trail = nullptr;
  std::span<std::byte* const> pages;  // free to write from the last token's position on
  const std::byte* state = nullptr;   // before the last token
  const kernels::ops::AxesList* axes = nullptr;
};

class Drafter {
 public:
  virtual ~Drafter() = default;

  // Fills each subject's forecast, unless an earlier drafter has done better. A draft with a chance
  // of `price` or less will not be checked, and so is worth no work. It throws an Error if an
  // expert cannot be read.
  virtual void propose(std::span<const Subject> subjects, double price) = 0;
};

// None if a logit is not a number.
std::optional<wire::TokenId> likeliest(const kernels::Kernels& kernels,
                                       std::span<const float> logits);

}  // namespace larder::compute
