// Turns logits into a token. It keeps no state between calls: penalties come from the request's
// tokens, and the randomness from its seed and the position. So a request that is sent again goes
// on as it would have. The engine owns it, on one thread.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/kernels.h"
#include "shared/wire/messages.h"

namespace larder::compute {

class Sampler {
 public:
  Sampler(const kernels::Kernels& kernels, std::size_t vocabulary);

  // The token after the request's last. Logits are finite. A `mask` has a bit for each token that
  // may be chosen. Before `min_tokens`, a stop token is chosen only if the mask allows nothing
  // else.
  wire::TokenId sample(const wire::Generate& request, std::span<const float> logits,
                       std::span<const std::uint64_t> mask = {});

  // Fills in the log-probabilities of `token.token` and of the `alternatives` likeliest, and its
  // rank.
  void score(std::span<const float> logits, std::size_t alternatives, wire::Token& token);

  // Appends every token's log-probability.
  void distribute(std::span<const float> logits, std::vector<float>& logprobs);

 private:
  double log_sum(std::span<const float> logits);
  void apply_penalties(const wire::Generate& request);
  void defer_stop_tokens(const wire::Generate& request);
  void apply_mask(std::span<const std::uint64_t> mask);
  void shortlist(std::span<const float> scores, float floor, std::size_t count);
  void keep_best(std::size_t count);
  void cut(const wire::Sampling& sampling, double sum);

  const kernels::Kernels& kernels_;
  std::vector<float> scores_;
  std::vector<std::uint32_t> counts_;  // all zero between calls
  std::vector<wire::TokenScore> candidates_;
};

}  // namespace larder::compute
