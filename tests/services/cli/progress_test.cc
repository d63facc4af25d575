#include "services/cli/terminal/progress.h"

#include <gtest/gtest.h>

#include "shared/base/units.h"

namespace larder::cli {
namespace {

using namespace std::chrono_literals;
using base::kGiB;
using enum Progress::Unit;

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

TEST(ProgressLine, GivesTheRateAndTheTimeLeftInBothUnits) {
  EXPECT_EQ(progress_line("copying", kBytes, kGiB, 4 * kGiB, 48 * base::kMiB, {}),
            " 25% copying (1.0 GiB of 4.0 GiB, 48.0 MiB/s, 1 min 4 s left)");
  EXPECT_EQ(progress_line("reading", kTokens, 600, 6000, 1.25, {}),
            " 10% reading (600 of 6000 tokens, 1.2 tok/s, 1 h 12 min left)");
  EXPECT_EQ(progress_line("reading", kTokens, 0, 6000, {}, {}), "  0% reading (0 of 6000 tokens)");
}

TEST(ProgressLine, FitsTheTerminal) {
  const auto line = [](const char* label, std::size_t columns) {
    return progress_line(label, kTokens, 5, 10, 1, columns);
  };
  EXPECT_EQ(line("ab", 75), " 50% [=====     ] ab (5 of 10 tokens, 1.0 tok/s, 5 s left)");
  EXPECT_EQ(line("ééé", 48), " 50% éé (5 of 10 tokens, 1.0 tok/s, 5 s left)");
  for (std::size_t columns = 0; columns < 120; ++columns)
    EXPECT_LE(line("a long label", columns).size(), columns);
}

}  // namespace
}  // namespace larder::cli
