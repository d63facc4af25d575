// A window's keys, kept in its sequence's state and not in the pages. For a step they are laid out
// as pages again, with room for the step's own, so that attention reads them like any others.
#pragma once

#include <span>
#include <vector>

#include "services/compute/blocks/key_source.h"
#include "services/compute/runtime/workspace.h"

namespace larder::compute {

class Ring {
 public:
  explicit Ring(Workspace& workspace);

  // The step's rows over those pages. Their positions are lowered by whole spans, which changes no
  // result. A slot that is no ring is left where it is.
  KeySource open(const Step& step, const store::SlotPlace& slot);

  // Once the rows' keys are written: fills in the states that follow them.
  void close(const Step& step, const store::SlotPlace& slot) const;

 private:
  Buffer<std::byte> bytes_;
  std::vector<std::byte*> pages_;
  std::vector<StepRow> rows_;
};

}  // namespace larder::compute
