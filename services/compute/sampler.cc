#include "services/compute/sampler.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/reference/math.h"
#include "kernels/reference/scalar.h"

namespace larder::compute {
namespace {

// Keeps the difference of any two scores finite, whatever the bias and the penalties.
constexpr float kLargestScore = std::numeric_limits<float>::max() / 4;

constexpr float kRuledOut = -2 * kLargestScore;
// Below any score, but above what is ruled out: it is chosen only if nothing else may be.
constexpr float kLastResort = -1.5F * kLargestScore;

constexpr std::size_t kBandTokens = 512;  // whole words of a mask
constexpr std::size_t kBandsAtOnce = 8;
constexpr std::size_t kSkippedTokens = 64;  // at once, if none of them is a candidate
// A token of no weight is no candidate.
constexpr float kLeastWeight = std::numeric_limits<float>::denorm_min();
// So many of the best nearly always hold top-p's share.
constexpr std::size_t kLikelyNucleus = 64;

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

// In the order in which exp_and_sum adds them, which one thread has to follow.
float sum_in_lanes(std::span<const float> values) {
  using kernels::reference::kLanes;
  kernels::reference::Lanes sums{};
  for (; values.size() >= kLanes; values = values.subspan(kLanes)) {
#pragma GCC unroll 16
    for (std::size_t lane = 0; lane < kLanes; ++lane) sums[lane] += values[lane];
  }
  kernels::reference::Lanes rest{};
  std::ranges::copy(values, rest.begin());
  for (std::size_t lane = 0; lane < kLanes; ++lane) rest[lane] += sums[lane];
  return kernels::reference::sum_lanes(rest);
}

// Ties go to the lower id.
constexpr auto kIsBetter = [](const wire::TokenScore& a, const wire::TokenScore& b) {
  return a.score != b.score ? a.score > b.score : a.token < b.token;
};

bool has_penalties(const wire::Sampling& sampling) {
  return sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 ||
         sampling.frequency_penalty != 0;
}

bool keeps_all(const wire::Sampling& sampling) {
  return sampling.top_k == 0 && sampling.top_p >= 1;
}

float least_weight(const wire::Sampling& sampling) {
  return std::max(sampling.min_p, kLeastWeight);
}

}  // namespace

Sampler::Sampler(const kernels::Kernels& kernels, std::size_t vocabulary, ThreadPool* threads)
    : kernels_(kernels),
      threads_(threads),
      scores_(vocabulary),
      counts_(vocabulary),
      room_(vocabulary) {
  for (std::uint32_t first = 0; first < vocabulary; first += kBandTokens)
    bands_.push_back(
        {first, static_cast<std::uint32_t>(std::min(first + kBandTokens, vocabulary))});
  band_tops_.resize(bands_.size());
}

template <typename Work>
void Sampler::each_band(const Work& work) {
  const auto bands = [&](std::size_t first, std::size_t end, std::size_t) {
    for (std::size_t i = first; i < end; ++i) work(bands_[i]);
  };
  if (threads_ == nullptr || bands_.size() <= kBandsAtOnce) return bands(0, bands_.size(), 0);
  threads_->run({Phase({bands_.size(), kBandsAtOnce}, bands)});
}

float Sampler::largest() const {
  return std::ranges::max_element(bands_, {}, &Band::largest)->largest;
}

wire::TokenId Sampler::sample(const wire::Generate& request, std::span<const float> logits,
                              std::span<const std::uint64_t> mask) {
  const wire::Sampling& sampling = request.sampling;
  assert(logits.size() == scores_.size());
  assert(mask.empty() || mask.size() == scores_.size() / 64 + 1);
  const std::span scores = adjust(request, logits, mask);
  if (sampling.temperature == 0) {
    const Band& best = *std::ranges::max_element(bands_, {}, &Band::largest);
    return std::ranges::find(scores.subspan(best.first), best.largest) - scores.begin();
  }

  weigh(scores, sampling);
  const double chance = uniform(sampling.seed, request.tokens.size());
  if (keeps_all(sampling)) {
    if (const auto token = draw_by_bands(least_weight(sampling), chance)) return *token;
  }
  cut(sampling);
  double left = chance * total(candidates_);
  for (const auto& [token, weight] : candidates_) {
    left -= weight;
    if (left < 0) return token;
  }
  return candidates_.back().token;
}

// The scores, which are the logits themselves if nothing changes them. Each band gets its largest.
std::span<const float> Sampler::adjust(const wire::Generate& request, std::span<const float> logits,
                                       std::span<const std::uint64_t> mask) {
  const wire::Sampling& sampling = request.sampling;
  const auto copy = [&](const Band& band) {
    std::ranges::copy(band.of(logits), scores_.begin() + band.first);
  };
  const bool defers_stop = request.tokens.size() - request.prompt_length < request.min_tokens;
  const bool edits = !sampling.logit_bias.empty() || has_penalties(sampling) || defers_stop;
  if (edits) each_band(copy);
  for (const auto& [token, bias] : sampling.logit_bias)
    scores_[token] = bounded(scores_[token] + bias);
  if (has_penalties(sampling)) apply_penalties(request);
  for (const wire::TokenId token : request.stop_tokens) {
    if (defers_stop && static_cast<std::size_t>(token) < scores_.size())
      scores_[token] = kLastResort;
  }
  const std::span<const float> scores = edits || !mask.empty() ? scores_ : logits;
  each_band([&](Band& band) {
    if (!mask.empty() && !edits) copy(band);
    if (!mask.empty()) apply_mask(mask, band);
    band.largest = kernels_.largest(&scores[band.first], band.end - band.first);
  });
  return scores;
}

void Sampler::apply_penalties(const wire::Generate& request) {
  const wire::Sampling& sampling = request.sampling;
  // 1 for having been seen at all, and 2 for each use in the answer.
  for (std::size_t i = 0; i < request.tokens.size(); ++i) {
    if (request.tokens[i] < 0) continue;  // of a span
    std::uint32_t& count = counts_[request.tokens[i]];
    count = (count | 1) + (i < request.prompt_length ? 0 : 2);
  }
  for (const wire::TokenId token : request.tokens) {
    const std::uint32_t count = token < 0 ? 0 : std::exchange(counts_[token], 0);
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

void Sampler::apply_mask(std::span<const std::uint64_t> mask, const Band& band) {
  for (std::size_t word = band.first / 64; 64 * word < band.end; ++word) {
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

// Into scores_, where the best token's weight is 1. Each band gets its largest weight and, for
// draw_by_bands(), the sum of its candidates'.
void Sampler::weigh(std::span<const float> scores, const wire::Sampling& sampling) {
  each_band([&, top = largest(), least = least_weight(sampling)](Band& band) {
    std::array<float, kBandTokens> exponents{};  // of a fixed size, so that the loop is vectorised
    std::ranges::copy(band.of(scores), exponents.begin());
    const float temperature = sampling.temperature, shift = top;
    for (float& exponent : exponents) exponent = (exponent - shift) / temperature;
    const std::span weights = band.of(std::span(scores_));
    kernels_.exp_and_sum(exponents.data(), 0, weights.size(), weights.data());
    band.largest = kernels_.largest(weights.data(), weights.size());
    if (!keeps_all(sampling)) return;
    double sum = 0;
    for (const float weight : weights) sum += weight >= least ? weight : 0;
    band.sum = sum;
  });
}

// The token that a walk through all the candidates would reach, without the walk. Its sums are
// rounded otherwise, so it gives up where the draw is within their error of a token's edge.
std::optional<wire::TokenId> Sampler::draw_by_bands(float least, double chance) const {
  double all = 0;
  for (const Band& band : bands_) all += band.sum;
  const double error = 4 * std::numeric_limits<double>::epsilon() * scores_.size() * all;
  double left = chance * all;
  auto band = bands_.begin();
  for (; band + 1 != bands_.end() && left >= band->sum; ++band) left -= band->sum;
  for (std::size_t token = band->first; token < band->end; ++token) {
    const float weight = scores_[token] >= least ? scores_[token] : 0;
    if (left > error && left < weight - error) return token;
    left -= weight;
  }
  return std::nullopt;
}

// A score that the best `count` all reach: so many bands have one as high.
float Sampler::least_of_best(std::size_t count, float otherwise) {
  if (count > bands_.size()) return otherwise;
  std::ranges::transform(bands_, band_tops_.begin(), &Band::largest);
  std::ranges::nth_element(band_tops_, band_tops_.begin() + count - 1, std::greater());
  return std::max(band_tops_[count - 1], otherwise);
}

// The candidates become the tokens that score `least` or more, by id. The bands have their largest.
void Sampler::shortlist(std::span<const float> scores, float least) {
  each_band([this, scores, least](Band& band) {
    wire::TokenScore* next = &room_[band.first];
    for (std::uint32_t first = band.first; band.largest >= least && first < band.end;
         first += kSkippedTokens) {
      const std::size_t end = std::min<std::size_t>(first + kSkippedTokens, band.end);
      if (kernels_.largest(&scores[first], end - first) < least) continue;
      for (std::size_t token = first; token < end; ++token) {
        if (scores[token] >= least) *next++ = {static_cast<wire::TokenId>(token), scores[token]};
      }
    }
    band.count = next - &room_[band.first];
  });
  std::size_t count = 0;
  for (const Band& band : bands_) {
    const auto own = room_.begin() + band.first;
    if (count < band.first) std::copy(own, own + band.count, room_.begin() + count);
    count += band.count;
  }
  candidates_ = std::span(room_).first(count);
}

// Sorted, best first.
void Sampler::keep_best(std::size_t count) {
  if (count < candidates_.size()) {
    std::ranges::nth_element(candidates_, candidates_.begin() + count, kIsBetter);
    candidates_ = candidates_.first(count);
  }
  std::ranges::sort(candidates_, kIsBetter);
}

// The fewest of the best that weigh `mass`, sorted. It sorts no more of them than it must.
void Sampler::keep_nucleus(double mass) {
  const std::span all = candidates_;
  std::size_t kept = 0, sorted = 0;
  double sum = 0;
  while (kept < all.size() && (kept == 0 || sum < mass)) {
    if (kept >= sorted) {
      candidates_ = all.subspan(sorted);
      keep_best(std::max(kLikelyNucleus, 7 * sorted));
      sorted += candidates_.size();
    }
    sum += all[kept++].score;
  }
  candidates_ = all.first(kept);
}

// Makes the candidates, from the weights.
void Sampler::cut(const wire::Sampling& sampling) {
  double sum = 0;
  if (sampling.top_k > 0) {
    shortlist(scores_, least_of_best(sampling.top_k, kLeastWeight));
    keep_best(sampling.top_k);
    sum = total(candidates_);
  } else {
    const float all = sum_in_lanes(scores_);
    // Tokens up to this hold less than 1 - p between them, so top-p would drop them after sorting.
    const float hopeless = (1 - sampling.top_p) * all / (2 * scores_.size());
    shortlist(scores_, std::nextafter(hopeless, 2.0F));
    sum = all;
  }
  if (sampling.top_p < 1) keep_nucleus(sampling.top_p * sum);
  const auto is_light = [&](const wire::TokenScore& each) { return each.score < sampling.min_p; };
  candidates_ = {candidates_.begin(), std::ranges::remove_if(candidates_, is_light).begin()};
}

// Each band gets its largest logit.
double Sampler::log_sum(std::span<const float> logits) {
  assert(logits.size() == scores_.size());
  each_band([&](Band& band) {
    band.largest = kernels_.largest(&logits[band.first], band.end - band.first);
  });
  const float top = largest();
  each_band([&](const Band& band) {
    kernels_.exp_and_sum(&logits[band.first], top, band.end - band.first, &scores_[band.first]);
  });
  return top + kernels::math::log(sum_in_lanes(scores_));
}

void Sampler::distribute(std::span<const float> logits, std::vector<float>& logprobs) {
  const double all = log_sum(logits);
  for (const float logit : logits) logprobs.push_back(static_cast<float>(logit - all));
}

void Sampler::score_each(std::span<const float> logits, std::span<const wire::TokenId> tokens,
                         std::vector<wire::TokenScore>& scores) {
  if (tokens.empty()) return;
  const double all = log_sum(logits);
  for (const wire::TokenId id : tokens)
    scores.push_back({id, static_cast<float>(logits[id] - all)});
}

void Sampler::score(std::span<const float> logits, std::size_t alternatives, wire::Token& token) {
  const auto logprob = [all = log_sum(logits)](float logit) {
    return static_cast<float>(logit - all);
  };
  token.logprob = logprob(logits[token.token]);
  each_band([&, own = logits[token.token]](Band& band) {
    band.count = std::ranges::count_if(band.of(logits), [own](float logit) { return logit > own; });
  });
  token.rank = 1;
  for (const Band& band : bands_) token.rank += band.count;
  token.top.clear();
  if (alternatives == 0) return;
  shortlist(logits, least_of_best(alternatives, std::numeric_limits<float>::lowest()));
  keep_best(alternatives);
  for (const auto& [id, logit] : candidates_) token.top.push_back({id, logprob(logit)});
}

}  // namespace larder::compute
