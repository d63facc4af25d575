// Measures what a draft costs. Its row shares the dense weights with the step's others, but reads
// experts of its own, so the price runs from almost nothing in RAM to a whole token from a slow
// disk. Steps with drafts are timed against those without, and now and then a step goes the other
// way, so that neither figure grows stale.
#pragma once

#include <cstddef>
#include <cstdint>

namespace larder::policy {

class DraftPayoff {
 public:
  static constexpr double kLeastPrice = 0.1;

  // Of a draft in the next step, in tokens: the chance that it needs of being right.
  double price(std::size_t requests) const;

  void record(std::size_t requests, std::size_t drafts, std::uint64_t ns);

 private:
  // In which the older samples count less.
  struct Mean {
    double value() const { return sum / weight; }
    void fade(double share);
    void add(double sample, double its_weight);

    double sum = 0;
    double weight = 0;
  };

  Mean price_{.sum = 1.6, .weight = 4};  // it is given the benefit of the doubt
  Mean plain_ns_;                        // a step without drafts, of `requests_` rows
  std::size_t requests_ = 0;
  std::uint64_t steps_since_plain_ = 0;
  std::uint64_t steps_since_drafts_ = 0;
};

}  // namespace larder::policy
