// Measures what a draft token costs in speculative decoding. Its row shares the dense weights with
// the step's other rows, but reads experts of its own, so the price runs from almost nothing in RAM
// to a whole token from a slow disk. Steps with drafts are timed against steps without, and each
// kind is run now and then to keep both figures fresh. The speculator owns it, on compute's main
// thread.
#pragma once

#include <cstddef>
#include <cstdint>

namespace larder::policy {

class DraftPayoff {
 public:
  static constexpr double kLeastPrice = 0.1;

  // A draft token's cost in the next step, in tokens: the acceptance rate at which it breaks even.
  double price(std::size_t requests) const;

  void record(std::size_t requests, std::size_t drafts, std::uint64_t ns);

 private:
  // A weighted mean in which older samples count less.
  struct Mean {
    double value() const { return sum / weight; }
    void fade(double share);
    void add(double sample, double its_weight);

    double sum = 0;
    double weight = 0;
  };

  Mean price_{.sum = 1.6, .weight = 4};  // it starts low, so that drafts get tried
  Mean plain_ns_;                        // a step without drafts, of `requests_` rows
  std::size_t requests_ = 0;
  std::uint64_t steps_since_plain_ = 0;
  std::uint64_t steps_since_drafts_ = 0;
};

}  // namespace larder::policy
