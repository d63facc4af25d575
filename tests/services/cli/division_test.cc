#include "services/cli/steward/division.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace larder::cli {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Claimants = std::vector<Claimant>;

constexpr Needs kSmallModel{5, 15, 20}, kMiddleModel{10, 60, 70}, kLargeModel{20, 1000, 1000};

TEST(Division, ALargeAndASmallModelKeepTheirSharesAsTheyTakeTurns) {
  EXPECT_THAT(divide_memory(100, Claimants{{kLargeModel}, {kSmallModel, Use::kRecent}}),
              ElementsAre(85, 15));
  EXPECT_THAT(divide_memory(100, Claimants{{kSmallModel}, {kLargeModel, Use::kRecent}}),
              ElementsAre(15, 85));
}

TEST(Division, TwoLargeModelsShareEvenlyUntilOneIsStale) {
  EXPECT_THAT(divide_memory(100, Claimants{{kLargeModel}, {kLargeModel, Use::kRecent}}),
              ElementsAre(50, 50));
  EXPECT_THAT(divide_memory(100, Claimants{{kLargeModel}, {kLargeModel, Use::kStale}}),
              ElementsAre(80, 20));
}

TEST(Division, ABusyModelThatCanBeWholeIs) {
  EXPECT_THAT(divide_memory(100, Claimants{{kMiddleModel}, {kMiddleModel, Use::kRecent}}),
              ElementsAre(60, 40));
  EXPECT_THAT(divide_memory(100, Claimants{{kMiddleModel}, {kMiddleModel}}), ElementsAre(60, 40));
}

TEST(Division, NobodysComfortCostsAnotherAnExpert) {
  EXPECT_THAT(divide_memory(124, Claimants{{kMiddleModel}, {kMiddleModel, Use::kStale}}),
              ElementsAre(64, 60));
}

TEST(Division, OnlyThoseGoWhoseLeastHasNoRoom) {
  const Claimants idle{
      {kMiddleModel, Use::kRecent}, {kLargeModel, Use::kRecent}, {kSmallModel, Use::kRecent}};
  EXPECT_THAT(choose_unloaded(100, idle, 65), IsEmpty());
  EXPECT_THAT(choose_unloaded(100, idle, 66), ElementsAre(2));
  EXPECT_THAT(choose_unloaded(100, idle, 80), ElementsAre(1));
  EXPECT_THAT(choose_unloaded(100, idle, 100), ElementsAre(2, 1, 0));
  const Claimants many(kMostLoadedModels, {kSmallModel, Use::kRecent});
  EXPECT_THAT(choose_unloaded(10'000, many, 5), ElementsAre(kMostLoadedModels - 1));
}

TEST(Division, AStaleModelGoesOnlyIfItCrowdsOutAnothersExperts) {
  constexpr Needs kMostlyDense{60, 70, 70};
  EXPECT_THAT(choose_unloaded(100, Claimants{{kLargeModel}, {kMostlyDense, Use::kStale}}, 0),
              ElementsAre(1));
  EXPECT_THAT(choose_unloaded(100, Claimants{{kLargeModel}, {kMostlyDense, Use::kRecent}}, 0),
              IsEmpty());
  EXPECT_THAT(
      choose_unloaded(100, Claimants{{kLargeModel, Use::kStale}, {kMostlyDense, Use::kStale}}, 0),
      IsEmpty());
  EXPECT_THAT(choose_unloaded(100, Claimants{{{20, 25, 25}}, {kMostlyDense, Use::kStale}}, 0),
              IsEmpty());
}

TEST(Division, SharesFitAndLieBetweenTheNeeds) {
  for (std::uint32_t seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    const std::uint64_t total = 50 + random() % 500;
    Claimants claimants(1 + random() % 6);
    for (Claimant& claimant : claimants) {
      const std::uint64_t least = 1 + random() % 100, whole = least + random() % 200;
      claimant = {{least, whole, whole + random() % 50}, static_cast<Use>(random() % 3)};
    }
    std::ranges::sort(claimants, {}, &Claimant::use);
    for (const std::size_t index : choose_unloaded(total, claimants, 0))
      claimants.erase(claimants.begin() + static_cast<std::ptrdiff_t>(index));
    const std::vector<std::uint64_t> shares = divide_memory(total, claimants);
    ASSERT_LE(std::reduce(shares.begin(), shares.end()), total) << seed;
    std::uint64_t wholes = 0;
    for (const Claimant& claimant : claimants) wholes += claimant.needs.whole;
    for (std::size_t i = 0; i < shares.size(); ++i) {
      const Needs& needs = claimants[i].needs;
      ASSERT_GE(shares[i], wholes <= total ? needs.whole : needs.least) << seed;
      ASSERT_LE(shares[i], needs.wanted) << seed;
    }
  }
}

}  // namespace
}  // namespace larder::cli
