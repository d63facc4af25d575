// A source of drafts: guesses at a request's next tokens. No token depends on them, only the speed.
#pragma once

#include <cstddef>
#include <span>

#include "services/compute/drafts/forecast.h"
#include "services/compute/drafts/trail.h"

namespace larder::compute {

// A request in the coming decode step.
struct Subject {
  std::span<const wire::TokenId> tokens;
  std::size_t most_drafts = 0;
  Forecast* forecast = nullptr;
  const Trail* trail = nullptr;
  std::span<std::byte* const> pages;  // free to write from the last token's position on
};

class Drafter {
 public:
  virtual ~Drafter() = default;

  // Fills each subject's forecast, unless an earlier drafter has done better. A draft with a chance
  // of `price` or less will not be checked, and so is worth no work.
  virtual void propose(std::span<const Subject> subjects, double price) = 0;
};

}  // namespace larder::compute
