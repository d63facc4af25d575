#include "services/compute/sampler.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <limits>
#include <utility>

#include "kernels/reference/math.h"

namespace larder::compute {
namespace {

// Keeps the difference of any two scores finite, whatever the bias and the penalties.
constexpr float kLargestScore = std::numeric_limits<float>::max() / 4;

constexpr float kRuledOut = -2 * kLargestScore;
// Below any score, but above what is ruled out: it is chosen only if nothing else may be.
constexpr float kLastResort = -1.5F * kLargestScore;

float bounded(float score) { return std::clamp(score, -kLargestScore, kLargestScore); }

// SplitMix64's output function.
std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// In [0, 1).
double uniform(std::uint64_t seed, std::uint64_t position) {
  return static_cast<double>(mix(mix(seed) + position * 0x9E3779B97F4A7C15) >> 11) * 0x1p-53;
}

double total(std::span<const wire::TokenScore> candidates) {
  double sum = 0;
  for (const wire::TokenScore& candidate : candidates) sum += candidate.score;
  return sum;
}

}  // namespace

Sampler::Sampler(const kernels::Kernels& kernels, std::size_t vocabulary)
    : kernels_(kernels), scores_(vocabulary), counts_(vocabulary) {
  candidates_.reserve(vocabulary);
}

wire::TokenId Sampler::sample(const wire::Generate& request, std::span<const float> logits,
                              std::span<const std::uint64_t> mask) {
  const wire::Sampling& sampling = request.sampling;
  assert(logits.size() == scores_.size());
  assert(mask.empty() || mask.size() == scores_.size() / 64 + 1);
  std::ranges::copy(logits, scores_.begin());
  for (const auto& [token, bias] : sampling.logit_bias)
    scores_[token] = bounded(scores_[token] + bias);
  apply_penalties(request);
  defer_stop_tokens(request);
  apply_mask(mask);
  const float largest = kernels_.largest(scores_.data(), scores_.size());
  if (sampling.temperature == 0) return std::ranges::find(scores_, largest) - scores_.begin();

  for (float& score : scores_) score = (score - largest) / sampling.temperature;
  const float sum = kernels_.exp_and_sum(scores_.data(), 0, scores_.size(), scores_.data());
  // Tokens below this hold less than 1 - p between them, so top-p would drop them after sorting.
  const float hopeless = sampling.top_k > 0 ? 0 : (1 - sampling.top_p) * sum / (2 * scores_.size());
  shortlist(scores_, hopeless, sampling.top_k > 0 ? sampling.top_k : scores_.size());
  cut(sampling, sum);

  double left = uniform(sampling.seed, request.tokens.size()) * total(candidates_);
  for (const auto& [token, weight] : candidates_) {
    left -= weight;
    if (left < 0) return token;
  }
  return candidates_.back().token;
}

void Sampler::apply_penalties(const wire::Generate& request) {
  const wire::Sampling& sampling = request.sampling;
  if (sampling.repetition_penalty == 1 && sampling.presence_penalty == 0 &&
      sampling.frequency_penalty == 0) {
    return;
  }
  // 1 for having been seen at all, and 2 for each use in the answer.
  for (std::size_t i = 0; i < request.tokens.size(); ++i) {
    std::uint32_t& count = counts_[request.tokens[i]];
    count = (count | 1) + (i < request.prompt_length ? 0 : 2);
  }
  for (const wire::TokenId token : request.tokens) {
    const std::uint32_t count = std::exchange(counts_[token], 0);
    if (count == 0) continue;
    float& score = scores_[token];
    score = score > 0 ? score / sampling.repetition_penalty : score * sampling.repetition_penalty;
    if (const std::uint32_t uses = count / 2; uses > 0) {
      score =
          bounded(score) - bounded(sampling.frequency_penalty * uses + sampling.presence_penalty);
    }
    score = bounded(score);
  }
}

void Sampler::defer_stop_tokens(const wire::Generate& request) {
  if (request.tokens.size() - request.prompt_length >= request.min_tokens) return;
  for (const wire::TokenId token : request.stop_tokens) {
    if (static_cast<std::size_t>(token) < scores_.size()) scores_[token] = kLastResort;
  }
}

void Sampler::apply_mask(std::span<const std::uint64_t> mask) {
  for (std::size_t word = 0; word < mask.size(); ++word) {
    const std::span scores = std::span(scores_).subspan(
        64 * word, std::min<std::size_t>(64, scores_.size() - 64 * word));
    if (mask[word] == 0) {
      std::ranges::fill(scores, kRuledOut);
      continue;
    }
    for (std::uint64_t bits = ~mask[word]; std::cmp_less(std::countr_zero(bits), scores.size());
         bits &= bits - 1) {
      scores[std::countr_zero(bits)] = kRuledOut;
    }
  }
}

// The candidates become tokens that score above `floor`, the best `count` of them among them.
void Sampler::shortlist(std::span<const float> scores, float floor, std::size_t count) {
  candidates_.clear();
  for (std::size_t token = 0; token < scores.size(); ++token) {
    if (scores[token] <= floor) continue;
    candidates_.push_back({static_cast<wire::TokenId>(token), scores[token]});
    if (candidates_.size() < 4 * count) continue;
    keep_best(count);
    floor = candidates_.back().score;
  }
}

// Sorted, best first; ties go to the lower id.
void Sampler::keep_best(std::size_t count) {
  const auto better = [](const wire::TokenScore& a, const wire::TokenScore& b) {
    return a.score != b.score ? a.score > b.score : a.token < b.token;
  };
  if (count >= candidates_.size()) {
    std::ranges::sort(candidates_, better);
    return;
  }
  std::ranges::partial_sort(candidates_, candidates_.begin() + count, better);
  candidates_.resize(count);
}

// The best token's weight is 1, and `sum` is that of the whole vocabulary.
void Sampler::cut(const wire::Sampling& sampling, double sum) {
  if (sampling.top_k > 0) {
    keep_best(sampling.top_k);
    sum = total(candidates_);
  }
  if (sampling.top_p < 1) {
    keep_best(candidates_.size());
    std::size_t kept = 1;
    for (double mass = candidates_[0].score;
         kept < candidates_.size() && mass < sampling.top_p * sum;) {
      mass += candidates_[kept++].score;
    }
    candidates_.resize(kept);
  }
  std::erase_if(candidates_,
                [&](const auto& candidate) { return candidate.score < sampling.min_p; });
}

double Sampler::log_sum(std::span<const float> logits) {
  assert(logits.size() == scores_.size());
  const float largest = kernels_.largest(logits.data(), logits.size());
  return largest + kernels::math::log(
                       kernels_.exp_and_sum(logits.data(), largest, logits.size(), scores_.data()));
}

void Sampler::distribute(std::span<const float> logits, std::vector<float>& logprobs) {
  const double all = log_sum(logits);
  for (const float logit : logits) logprobs.push_back(static_cast<float>(logit - all));
}

void Sampler::score(std::span<const float> logits, std::size_t alternatives, wire::Token& token) {
  const auto logprob = [all = log_sum(logits)](float logit) {
    return static_cast<float>(logit - all);
  };
  token.logprob = logprob(logits[token.token]);
  token.rank = 1 + std::ranges::count_if(
                       logits, [own = logits[token.token]](float logit) { return logit > own; });
  token.top.clear();
  if (alternatives == 0) return;
  shortlist(logits, -std::numeric_limits<float>::infinity(), alternatives);
  keep_best(alternatives);
  for (const auto& [id, logit] : candidates_) token.top.push_back({id, logprob(logit)});
}

}  // namespace larder::compute
