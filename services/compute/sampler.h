// Turns logits into a token. It keeps no state between calls: penalties come from the request's
// tokens, and the randomness from its seed and the position. So a request that is sent again goes
// on as it would have. The engine owns it, on one thread. Passes over the vocabulary go by bands,
// which a pool's threads may share, to the same result.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/kernels.h"
#include "services/compute/runtime/thread_pool.h"
#include "shared/wire/messages.h"

namespace larder::compute {

class Sampler {
 public:
  Sampler(const kernels::Kernels& kernels, std::size_t vocabulary, ThreadPool* threads = nullptr);

  // The token after the request's last. Logits are finite. A `mask` has a bit for each token that
  // may be chosen. Before `min_tokens`, a stop token is chosen only if the mask allows nothing
  // else.
  wire::TokenId sample(const wire::Generate& request, std::span<const float> logits,
                       std::span<const std::uint64_t> mask = {});

  // Fills in the log-probabilities of `token.token` and of the `alternatives` likeliest, and its
  // rank.
  void score(std::span<const float> logits, std::size_t alternatives, wire::Token& token);

  // Appends the log-probabilities of these tokens.
  void score_each(std::span<const float> logits, std::span<const wire::TokenId> tokens,
                  std::vector<wire::TokenScore>& scores);

  // Appends every token's log-probability.
  void distribute(std::span<const float> logits, std::vector<float>& logprobs);

 private:
  // Tokens [first, end), and what the last pass found of them.
  struct Band {
    template <typename T>
    std::span<T> of(std::span<T> all) const {
      return all.subspan(first, end - first);
    }

    std::uint32_t first = 0, end = 0;
    float largest = 0;
    std::uint32_t count = 0;
    double sum = 0;
  };

  template <typename Work>
  void each_band(const Work& work);
  float largest() const;
  std::span<const float> adjust(const wire::Generate& request, std::span<const float> logits,
                                std::span<const std::uint64_t> mask);
  void apply_penalties(const wire::Generate& request);
  void apply_mask(std::span<const std::uint64_t> mask, const Band& band);
  void weigh(std::span<const float> scores, const wire::Sampling& sampling);
  std::optional<wire::TokenId> draw_by_bands(float least, double chance) const;
  float least_of_best(std::size_t count, float otherwise);
  void shortlist(std::span<const float> scores, float least);
  void keep_best(std::size_t count);
  void keep_nucleus(double mass);
  void cut(const wire::Sampling& sampling);
  double log_sum(std::span<const float> logits);

  const kernels::Kernels& kernels_;
  ThreadPool* threads_;
  std::vector<Band> bands_;
  std::vector<float> band_tops_;
  std::vector<float> scores_;
  std::vector<std::uint32_t> counts_;  // all zero between calls
  std::vector<wire::TokenScore> room_;
  std::span<wire::TokenScore> candidates_;  // the start of the room
};

}  // namespace larder::compute
