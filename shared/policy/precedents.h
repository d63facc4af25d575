// Predicts routing from history, since text repeats itself and routing repeats with it. It finds
// the earlier tokens whose routed experts were most like the latest ones (the precedents), and the
// experts that followed those get votes. An Eviction owns it, on that one's thread.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace larder::policy {

using ExpertId = std::uint32_t;  // counted through all layers

class Precedents {
 public:
  // The prediction for one coming token. An expert's chance is its votes over the total.
  struct Poll {
    std::vector<float> votes;
    float total = 0;
  };

  Precedents(std::size_t layers, std::size_t experts);

  // The experts that one token was routed to in one layer, ascending.
  void observe(std::uint32_t layer, std::span<const ExpertId> routed);

  // For the next token and the one after. A precedent with identical routing has a weight of 1.
  const std::array<Poll, 2>& polls();

 private:
  static constexpr std::size_t kTokens = 256;

  struct History {
    const std::vector<ExpertId>& ago(std::size_t lag) const {
      return routed[(turns - lag) % kTokens];
    }

    std::vector<std::vector<ExpertId>> routed;  // a ring
    std::uint64_t turns = 0;
  };

  void vote(std::size_t lag, float weight, Poll& poll) const;

  std::vector<History> layers_;
  std::array<float, kTokens + 1> likeness_{};  // for each lag in tokens, from 0 to 1
  std::array<Poll, 2> polls_;
  bool polls_are_stale_ = false;
};

}  // namespace larder::policy
