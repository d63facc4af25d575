#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <random>
#include <set>

#include "shared/base/error.h"
#include "shared/policy/eviction.h"
#include "shared/policy/prefetch_payoff.h"
#include "shared/policy/replay.h"

namespace larder::policy {
namespace {

Trace parse(const std::string& text) {
  const std::string path = testing::TempDir() + "trace-" + std::to_string(::getpid());
  const auto remove = [](const char* name) { ::unlink(name); };
  const std::unique_ptr<const char, decltype(remove)> remover(path.c_str());
  std::ofstream(path) << text;
  return read_trace(path);
}

TEST(Eviction, WithNoPrecedentTheWaitIsTheOddsAgainstPlusTheWayToItsLayer) {
  Eviction policy(std::vector<std::uint32_t>(4, 2));
  policy.observe(0, std::vector<ExpertId>{1});
  EXPECT_EQ(policy.expected_wait(1), 0);
  policy.observe(1, std::vector<ExpertId>{2});
  const float chance = 0.25F * 0.5F + 0.75F * 0.03F;
  EXPECT_FLOAT_EQ(policy.expected_wait(1), (1 - chance) / chance + 0.75F);

  for (const ExpertId id : {2, 1, 0}) policy.admit(0, id);
  EXPECT_EQ(policy.victim(0, [](ExpertId) { return true; }), 0U);
  EXPECT_EQ(policy.victim(0, [](ExpertId id) { return id != 0; }), 1U);
  EXPECT_EQ(policy.victim(0, [](ExpertId) { return false; }), std::nullopt);
}

TEST(Eviction, FindsTheLongestWaitOfAPoolAmongAFewOfItsResidents) {
  constexpr std::uint32_t kLayers = 6, kExperts = 200, kPools = 2, kSlots = 150;
  Eviction policy(std::vector(kLayers, kExperts), kPools);
  std::array<std::set<ExpertId>, kPools> residents;
  std::mt19937 random(1);
  std::size_t victims = 0, looks = 0;
  for (std::uint32_t step = 0; step < 100 * kLayers; ++step) {
    std::set<ExpertId> routed;
    while (routed.size() < 4)
      routed.insert(step % kLayers * kExperts + random() % (1 + random() % kExperts));
    policy.observe(step % kLayers, std::vector(routed.begin(), routed.end()));
    for (const ExpertId id : routed) {
      const std::size_t pool = id % kPools;
      if (residents[pool].insert(id).second) policy.admit(pool, id);
      if (residents[pool].size() <= kSlots) continue;
      const auto allowed = [&](ExpertId other) { return (other + step) % 5 != 0; };
      const ExpertId victim = *policy.victim(pool, [&](ExpertId other) {
        ++looks;
        return allowed(other);
      });
      float longest = 0;
      for (const ExpertId other : residents[pool])
        longest = std::max(longest, allowed(other) ? policy.expected_wait(other) : 0);
      ASSERT_FLOAT_EQ(policy.expected_wait(victim), longest);
      ASSERT_TRUE(allowed(victim));
      ASSERT_EQ(residents[pool].erase(victim), 1U);
      policy.remove(pool, victim);
      ++victims;
    }
  }
  EXPECT_GT(victims, 500U);
  EXPECT_LT(looks, victims * kSlots / 10);
}

// By its rate alone, the expert that has waited longest would go.
TEST(Eviction, KeepsWhatFollowedTheSameRoutingBefore) {
  Eviction policy(std::vector<std::uint32_t>{8});
  for (ExpertId token = 0; token < 8 * 20 + 3; ++token) policy.observe(0, std::vector{token % 8});
  for (const ExpertId id : {3, 4, 1}) policy.admit(0, id);
  EXPECT_EQ(policy.victim(0, [](ExpertId) { return true; }), 1U);
}

TEST(Eviction, OnlyAWarmAndHotterExpertStandsUpToAPrefetch) {
  Eviction policy(std::vector<std::uint32_t>{4});
  policy.seed(1, 0.05F);
  policy.seed(2, 0.3F);
  policy.seed(3, 0.6F);
  EXPECT_TRUE(policy.yields_to_prefetch(1, 0));
  EXPECT_FALSE(policy.yields_to_prefetch(2, 0));
  EXPECT_TRUE(policy.yields_to_prefetch(2, 3));
}

TEST(PrefetchPayoff, FollowsWhicheverWayLosesLessTime) {
  PrefetchPayoff payoff;
  std::mt19937 random(1);
  const auto share_prefetching = [&](double prefetch_ns) {
    int prefetching = 0;
    for (int step = -400; step < 400; ++step) {
      const bool prefetches = payoff.should_prefetch();
      const std::uint64_t misses = 50 + random() % 50;
      const double noise = 0.9 + random() % 21 / 100.0;
      payoff.record(misses, misses * (prefetches ? prefetch_ns : 1000) * noise);
      prefetching += prefetches && step >= 0 ? 1 : 0;
    }
    return prefetching / 400.0;
  };
  EXPECT_GT(share_prefetching(850), 0.9);
  EXPECT_LT(share_prefetching(1150), 0.1);
  EXPECT_GT(share_prefetching(850), 0.9);
  payoff.record(0, 0);
  EXPECT_FALSE(payoff.should_prefetch());
}

// An LRU cache would miss every time.
TEST(Replay, ADenseModelKeepsAllTheLayersThatFit) {
  const Trace trace{.layers = 20, .experts = 1, .routed = {2000, {0}}};
  const ReplayResult result = replay(trace, 15);
  EXPECT_EQ(result.accesses, 2000U);
  EXPECT_LE(result.misses, 20U + 99 * 6);
  EXPECT_EQ(replay(trace, 20).misses, 20U);
}

TEST(Trace, ReadsAsPeopleSaveIt) {
  const Trace trace = parse("\xEF\xBB\xBF{\"layers\": 2, \"experts\": 4}\r\n\r\n[[3,1],[0]]");
  EXPECT_EQ(trace.routed, (std::vector<std::vector<std::uint32_t>>{{1, 3}, {0}}));
}

TEST(Trace, ABadLineIsNamed) {
  const std::string header = "{\"layers\": 1, \"experts\": 4}\n";
  const std::pair<std::string, std::string> cases[] = {
      {"", "empty"},
      {"[[1]]", "line 1: the first line needs \"layers\""},
      {header + "[[1]]\n[[4]]", "line 3: 4 is not an expert id below 4"},
      {header + "[[-1]]", "line 2: -1 is not"},
      {header + "[[1],[2]]", "line 2: expected a list"},
      {header + "[[1", "line 2: not valid JSON"}};
  for (const auto& one : cases) {
    EXPECT_THAT([&] { parse(one.first); },
                testing::ThrowsMessage<base::Error>(testing::HasSubstr(one.second)));
  }
}

}  // namespace
}  // namespace larder::policy
