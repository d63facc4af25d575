#include "shared/base/rate_meter.h"

#include <gtest/gtest.h>

namespace larder::base {
namespace {

using namespace std::chrono_literals;

constexpr RateMeter::Time kStart;

TEST(RateMeter, LeavesOutWhatWasResumedAndWhatIsLongPast) {
  RateMeter meter;
  meter.note(kStart, 1'000'000);
  EXPECT_FALSE(meter.rate(kStart + 1s));
  for (int second = 1; second <= 60; ++second)
    meter.note(kStart + second * 1s, 1'000'000 + 10 * second);
  EXPECT_EQ(meter.rate(kStart + 60s), 10);
  for (int second = 1; second <= 30; ++second)
    meter.note(kStart + 60s + second * 1s, 1'000'600 + 50 * second);
  EXPECT_EQ(meter.rate(kStart + 90s), 50);
  EXPECT_LT(meter.rate(kStart + 150s), 15);
  EXPECT_GT(meter.rate(kStart + 150s), 0);
  meter.note(kStart + 151s, 0);
  EXPECT_FALSE(meter.rate(kStart + 151s));
}

TEST(RateMeter, HoldsBetweenLongSteps) {
  RateMeter meter;
  for (int second = 0; second < 200; ++second) {
    meter.note(kStart + second * 1s, second / 64 * 512);
    EXPECT_EQ(meter.rate(kStart + second * 1s).value_or(0), second < 64 ? 0 : 8) << second;
  }
}

TEST(RateMeter, KnowsAFastJobFromItsFirstStep) {
  RateMeter meter;
  meter.note(kStart, 0);
  for (std::uint64_t step = 1; step <= 20'000; ++step) {
    const RateMeter::Time now = kStart + step * 1ms;
    meter.note(now, 2 * step);
    ASSERT_NEAR(meter.rate(now).value_or(0), 2000, 1e-6) << step;
  }
}

}  // namespace
}  // namespace larder::base
