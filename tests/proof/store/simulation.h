// The real store::Client, Directory, ExpertCache and Drives, interleaved at every atomic operation,
// message and read. Only the loader's main loop and compute's use of a lease are written here. A
// Flaw breaks the protocol on purpose, and a killed process runs on unseen, so the assertions in
// those classes must not rely on what another process has written.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "tests/support/scratch_model.h"

namespace larder::proof {

// Ways to break the protocol, which show that each check can fail.
enum class Flaw {
  kNone,
  kEvictsWithoutMark,
  kEvictsWithoutLookingAtPins,
  kEvictionLeavesTheWord,
  kPublishesBeforeTheBytes,
  kOverlooksLoadedParts,
  kLosesASlot,
  kSuccessorSkipsTheFence,
  kSuccessorKeepsMarks,
  kSuccessorKeepsTheEpoch,
  kDeadClientsKeepPins,
  kUnpinsSilently,
  kSuccessorForgetsTheLoan,
};

// The same scenario always gives the same run.
struct Scenario {
  std::uint32_t seed = 0;  // of the slots, clients, routing, read errors and interleaving
  std::set<std::uint64_t> kills;
  Flaw flaw = Flaw::kNone;
};

struct Outcome {
  std::string failure;  // empty if every invariant held
  std::uint64_t steps = 0;
  std::uint32_t deaths = 0;
};

class Simulator {
 public:
  // With `lends`, the pool is large enough for a loan, and one more client borrows from it.
  explicit Simulator(bool lends = false);

  Outcome run(const Scenario& scenario) const;

 private:
  bool lends_;
  test::ScratchModel scratch_;
  std::string file_;
};

}  // namespace larder::proof
