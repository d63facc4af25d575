// Asks the drafters before each decode step, and chooses the drafts that are worth a row.
#pragma once

#include <cstdint>
#include <vector>

#include "services/compute/drafts/drafter.h"
#include "shared/base/options.h"
#include "shared/policy/draft_payoff.h"

namespace larder::compute {

class Speculator {
 public:
  // `rows` are for the drafts of all a step's requests together.
  Speculator(base::Switch mode, std::size_t rows) : mode_(mode), rows_(rows) {}

  // The cheapest first. Each must outlive this.
  void add(Drafter& drafter) { sources_.push_back({&drafter}); }

  // Leaves its choice in the subjects' forecasts.
  void plan(std::span<const Subject> subjects);

  // A step that ran to its end, and its time with the planning.
  void record(std::size_t requests, std::size_t drafts, std::uint64_t ns) {
    payoff_.record(requests, drafts, ns);
  }

 private:
  struct Source {
    Drafter* drafter = nullptr;
    std::size_t steps_to_rest = 0;
  };

  static void ask(Source& source, std::span<const Subject> subjects, double price);
  void choose(std::span<const Subject> subjects, double price) const;

  base::Switch mode_;
  std::size_t rows_;
  std::vector<Source> sources_;
  policy::DraftPayoff payoff_;
};

}  // namespace larder::compute
