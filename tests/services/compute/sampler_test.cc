#include "services/compute/sampler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "kernels/reference/math.h"
#include "services/compute/request.h"

namespace larder::compute {
namespace {

std::vector<float> logits_for(std::vector<float> chances) {
  for (float& chance : chances) chance = std::log(chance);
  return chances;
}

wire::TokenId pick(const wire::Sampling& sampling, const std::vector<float>& logits,
                   std::vector<wire::TokenId> tokens = {0}, std::uint32_t prompt_length = 1) {
  return Sampler(kernels::reference_kernels(), logits.size())
      .sample({.tokens = std::move(tokens), .prompt_length = prompt_length, .sampling = sampling},
              logits);
}

TEST(Sampler, TopKOfALongVocabularyBreaksTiesTowardsLowIds) {
  std::vector<float> logits(1000);
  for (std::size_t id = 0; id < logits.size(); ++id) logits[id] = id % 100 * 0.001F;
  logits[950] = 0.1F;
  std::set<wire::TokenId> drawn;
  for (std::uint64_t seed = 0; seed < 100; ++seed)
    drawn.insert(pick({.top_k = 3, .seed = seed}, logits));
  EXPECT_EQ(drawn, (std::set<wire::TokenId>{99, 199, 950}));
}

// Whole passes over the vocabulary, with nothing skipped.
wire::TokenId sample_plainly(const wire::Generate& request, std::vector<float> scores) {
  const wire::Sampling& sampling = request.sampling;
  const float largest = std::ranges::max(scores);
  if (sampling.temperature == 0) return std::ranges::find(scores, largest) - scores.begin();
  for (float& score : scores) score = (score - largest) / sampling.temperature;
  double sum =
      kernels::select_kernels("").exp_and_sum(scores.data(), 0, scores.size(), scores.data());
  std::vector<wire::TokenId> tokens(scores.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto total = [&] {
    double all = 0;
    for (const wire::TokenId token : tokens) all += scores[token];
    return all;
  };
  if (sampling.top_k > 0 || sampling.top_p < 1)
    std::ranges::sort(tokens, {}, [&](wire::TokenId id) { return std::pair(-scores[id], id); });
  if (sampling.top_k > 0) {
    tokens.resize(sampling.top_k);
    sum = total();
  }
  std::size_t kept = 0;
  for (double mass = 0; kept < tokens.size() && mass < sampling.top_p * sum;)
    mass += scores[tokens[kept++]];
  if (sampling.top_p < 1) tokens.resize(kept);
  std::erase_if(tokens, [&](wire::TokenId id) { return scores[id] < sampling.min_p; });
  const auto mix = [](std::uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  };
  const std::uint64_t draw = mix(mix(sampling.seed) + request.tokens.size() * 0x9E3779B97F4A7C15);
  double left = static_cast<double>(draw >> 11) * 0x1p-53 * total();
  return *std::ranges::find_if(tokens, [&](wire::TokenId id) { return (left -= scores[id]) < 0; });
}

TEST(Sampler, ThreadsAndBandsChangeNoTokenAndNoScore) {
  constexpr std::size_t kTokens = 6007;
  const kernels::Kernels& kernels = kernels::select_kernels("");
  ThreadPool threads(3);
  Sampler sampler(kernels, kTokens, &threads);
  std::mt19937_64 random(1);
  for (int round = 0; round < 8; ++round) {
    std::vector<float> logits(kTokens);
    for (float& logit : logits) logit = static_cast<float>(random() % 900) / (round < 4 ? 40 : 400);
    std::vector<std::uint64_t> mask(round % 2 == 0 ? 0 : kTokens / 64 + 1);
    std::ranges::generate(mask, [&] { return random() % 3 == 0 ? 0 : random(); });
    for (wire::Sampling sampling : std::vector<wire::Sampling>{{.temperature = 0},
                                                               {},
                                                               {.min_p = 0.3F},
                                                               {.temperature = 2, .top_k = 9},
                                                               {.top_k = 400, .top_p = 0.7F},
                                                               {.top_p = 0.9F, .min_p = 0.01F}}) {
      std::vector<float> scores = logits;
      sampling.seed = random();
      if (round % 4 > 1) sampling.logit_bias = {{6001, 3}};
      if (round % 4 > 1) scores[6001] += 3;
      for (std::size_t id = 0; !mask.empty() && id < kTokens; ++id) {
        if ((mask[id / 64] >> id % 64 & 1) == 0) scores[id] = -1e30F;
      }
      const wire::Generate request{.tokens = {0}, .prompt_length = 1, .sampling = sampling};
      ASSERT_EQ(sampler.sample(request, logits, mask), sample_plainly(request, scores)) << round;
    }

    wire::Token token{.token = 77};
    sampler.score(logits, 5, token);
    std::vector<float> weights(kTokens);
    const float largest = std::ranges::max(logits);
    const double all = largest + kernels::math::log(kernels.exp_and_sum(logits.data(), largest,
                                                                        kTokens, weights.data()));
    EXPECT_EQ(token.logprob, static_cast<float>(logits[77] - all));
    EXPECT_EQ(token.rank,
              1 + std::ranges::count_if(logits, [&](float x) { return x > logits[77]; }));
    ASSERT_EQ(token.top.size(), 5);
    for (const wire::TokenScore& next : token.top) {
      const auto best = std::ranges::max_element(logits);
      EXPECT_EQ(next.token, best - logits.begin());
      *best = -1;
    }
  }
  EXPECT_GT(threads.barriers(), 0);
}

TEST(Sampler, AStopTokenWaitsForMinTokensUnlessTheMaskAllowsNothingElse) {
  const std::vector<float> logits{0, 50, 1, -5};
  Sampler sampler(kernels::reference_kernels(), logits.size());
  for (const float temperature : {0.0F, 0.01F}) {
    wire::Generate request{.tokens = {0, 0},
                           .prompt_length = 1,
                           .stop_tokens = {1, 99},
                           .sampling = {.logit_bias = {{1, 100}}, .temperature = temperature},
                           .min_tokens = 2};
    EXPECT_EQ(sampler.sample(request, logits), 2);
    EXPECT_EQ(sampler.sample(request, logits, std::vector<std::uint64_t>{0b1010}), 3);
    EXPECT_EQ(sampler.sample(request, logits, std::vector<std::uint64_t>{0b0010}), 1);
    request.tokens.push_back(0);
    EXPECT_EQ(sampler.sample(request, logits), 1);
  }
}

TEST(Sampler, DrawsEachTokenAsOftenAsTheSettingsSay) {
  const std::vector<float> logits = logits_for({0.1, 0.4, 0.2, 0.3});
  const std::pair<wire::Sampling, std::vector<double>> cases[] = {
      {{}, {0.1, 0.4, 0.2, 0.3}},
      {{.temperature = 0}, {0, 1, 0, 0}},
      {{.temperature = 1e-40F}, {0, 1, 0, 0}},
      {{.temperature = 0.5}, {1. / 30, 16. / 30, 4. / 30, 9. / 30}},
      {{.top_k = 2}, {0, 4. / 7, 0, 3. / 7}},
      {{.top_k = 99}, {0.1, 0.4, 0.2, 0.3}},
      {{.top_p = 0.75}, {0, 4. / 9, 2. / 9, 3. / 9}},
      {{.top_p = 0}, {0, 1, 0, 0}},
      {{.top_k = 3, .top_p = 0.75}, {0, 4. / 7, 0, 3. / 7}},
      {{.min_p = 0.4}, {0, 4. / 9, 2. / 9, 3. / 9}},
      {{.logit_bias = {{1, -100}}}, {1. / 6, 0, 2. / 6, 3. / 6}},
      {{.logit_bias = {{0, 3e38F}, {0, 3e38F}, {1, -3e38F}}}, {1, 0, 0, 0}}};
  constexpr int kDraws = 4000;
  for (auto [sampling, wanted] : cases) {
    std::vector<double> shares(logits.size());
    for (sampling.seed = 0; sampling.seed < kDraws; ++sampling.seed)
      shares[pick(sampling, logits)] += 1.0 / kDraws;
    for (std::size_t i = 0; i < wanted.size(); ++i)
      EXPECT_NEAR(shares[i], wanted[i], wanted[i] == 0 ? 0 : 0.03);
  }
}

TEST(Sampler, RandomnessIsAFunctionOfSeedAndPosition) {
  const std::vector<float> flat(1000, 0);
  EXPECT_EQ(pick({.seed = 1}, flat, {5, 6}), pick({.seed = 1}, flat, {7, 8}));
  EXPECT_NE(pick({.seed = 1}, flat, {5, 6}), pick({.seed = 2}, flat, {5, 6}));
  EXPECT_NE(pick({.seed = 1}, flat, {5, 6}), pick({.seed = 1}, flat, {5}));
  EXPECT_EQ(pick({.temperature = 0}, flat), 0);
  EXPECT_EQ(pick({.top_k = 1}, flat), 0);
}

TEST(Sampler, OnlyTheRepetitionPenaltyCountsThePrompt) {
  const wire::Sampling repetition{.repetition_penalty = 2, .temperature = 0};
  const wire::Sampling presence{.presence_penalty = 0.6, .temperature = 0};
  const wire::Sampling frequency{.frequency_penalty = 0.6, .temperature = 0};
  EXPECT_EQ(pick(repetition, {3, 2}), 1);
  EXPECT_EQ(pick(repetition, {-2, -3}), 1);
  EXPECT_EQ(pick(repetition, {5, 2}, {0, 0, 0}), 0);
  EXPECT_EQ(pick(presence, {3, 2.5}), 0);
  EXPECT_EQ(pick(presence, {3, 2.5}, {1, 0}), 1);
  EXPECT_EQ(pick(presence, {3, 2}, {1, 0, 0}), 0);
  EXPECT_EQ(pick(frequency, {3, 2}, {0, 0}), 0);
  EXPECT_EQ(pick(frequency, {3, 2}, {1, 0, 0}), 1);
}

TEST(Sampler, ScoresAreLogProbabilities) {
  wire::Token token{.token = 2};
  Sampler(kernels::reference_kernels(), 4).score(logits_for({1, 4, 2, 3}), 2, token);
  EXPECT_NEAR(token.logprob, std::log(0.2), 1e-6);
  ASSERT_EQ(token.top.size(), 2U);
  EXPECT_EQ(token.top[0].token, 1);
  EXPECT_NEAR(token.top[1].score, std::log(0.3), 1e-6);
}

TEST(Request, WhatWouldBreakTheSamplerIsRefused) {
  EXPECT_FALSE(refusal({.tokens = {9}, .prompt_length = 1}, 10, 2));
  for (const wire::Generate& bad : std::vector<wire::Generate>{
           {},
           {.tokens = {10}, .prompt_length = 1},
           {.tokens = {-1}, .prompt_length = 1},
           {.tokens = {1, 1, 1}, .prompt_length = 3},
           {.tokens = {1}, .prompt_length = 1, .sampling = {.logit_bias = {{10, 1}}}},
           {.tokens = {1}, .prompt_length = 1, .sampling = {.temperature = NAN}},
           {.tokens = {1}, .prompt_length = 1, .sampling = {.min_p = 2}},
           {.tokens = {1}, .prompt_length = 1, .dials = {.top_p = 2}},
           {.tokens = {1}, .prompt_length = 1, .dials = {.stickiness = NAN}}}) {
    EXPECT_TRUE(refusal(bad, 10, 2));
  }
}

}  // namespace
}  // namespace larder::compute
