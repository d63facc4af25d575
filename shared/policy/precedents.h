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
  // For the next token and the one after. A precedent with identical routing has a weight of 1,
  // and an expert's chance is its votes over the total.
  using Votes = std::array<float, 2>;

  explicit Precedents(std::span<const std::uint32_t> experts_per_layer);

  // The experts that one token was routed to in one layer, ascending.
  void observe(std::uint32_t layer, std::span<const ExpertId> routed);

  // Both are counted when first asked for after an observation, and votes one layer at a time.
  Votes total();
  Votes votes(std::uint32_t layer, ExpertId expert);

 private:
  static constexpr std::size_t kTokens = 256;
  static constexpr std::size_t kVoters = 8;

  struct History {
    const std::vector<ExpertId>& ago(std::size_t lag) const {
      return routed[(turns - lag) % kTokens];
    }

    std::vector<std::vector<ExpertId>> routed;  // a ring
    std::uint64_t turns = 0;
    ExpertId first = 0;
    std::vector<Votes> votes;  // for each of its experts
    std::uint64_t counted_at = 0;
  };

  struct Voter {
    std::size_t lag = 0;
    float weight = 0;
  };

  void elect_voters();
  void count_votes(History& history);

  std::vector<History> layers_;
  std::array<float, kTokens + 1> likeness_{};  // for each lag in tokens, from 0 to 1
  std::vector<std::uint8_t> is_routed_;        // for each expert; all 0 outside observe()
  std::uint64_t observations_ = 0;
  std::uint64_t elected_at_ = 0;  // in observations, like History::counted_at
  std::array<Voter, kVoters> voters_{};
  Votes total_{};
};

}  // namespace larder::policy
