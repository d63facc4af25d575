// Drafts what followed the longest earlier occurrence of a request's last tokens, in its prompt or
// its answer. Of equally long ones it takes the latest.
#pragma once

#include "services/compute/drafts/drafter.h"

namespace larder::compute {

class NgramDrafter : public Drafter {
 public:
  void propose(std::span<const Subject> subjects, double price) override;
};

}  // namespace larder::compute
