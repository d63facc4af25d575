#include "shared/policy/draft_payoff.h"

#include <gtest/gtest.h>

#include <random>

namespace larder::policy {
namespace {

// Tokens for the time of a plain step, over steps whose one draft has this chance and this price.
// Their times vary by a half, as they do with misses.
double speed(DraftPayoff& payoff, double chance, double price) {
  std::mt19937 random(1);
  std::uniform_real_distribution noise(0.5, 1.5);
  double tokens = 0, time = 0;
  for (int step = 0; step < 2000; ++step) {
    const std::size_t drafts = chance > payoff.price(1) ? 1 : 0;
    tokens += 1 + chance * drafts;
    time += 1 + price * drafts;
    payoff.record(1, drafts, 1e6 * (1 + price * drafts) * noise(random));
  }
  return tokens / time;
}

TEST(DraftPayoff, DraftsStopWhereTheyLoseAndComeBackWhereTheyGain) {
  DraftPayoff payoff;
  EXPECT_GT(speed(payoff, 0.45, 1), 0.99);
  EXPECT_GT(speed(payoff, 0.75, 1.2), 0.97);
  EXPECT_GT(speed(payoff, 0.75, 0.2), 1.35);
}

TEST(DraftPayoff, AnotherNumberOfRequestsIsFirstTimedWithoutDrafts) {
  DraftPayoff payoff;
  payoff.record(1, 0, 1000);
  EXPECT_LT(payoff.price(1), 1);
  EXPECT_EQ(payoff.price(2), 1);
}

}  // namespace
}  // namespace larder::policy
