// What is decided by the clock, on a clock of the test's own.

#include "shared/policy/pace.h"

#include <gtest/gtest.h>

#include <array>

#include "shared/policy/patience.h"

namespace larder::policy {
namespace {

using namespace std::chrono_literals;

constexpr Clock::time_point kStart = Clock::time_point() + 1h;
constexpr std::uint64_t kPieceBytes = 100'000;

TEST(Pace, SharesWorkByTheDrivesSpeeds) {
  constexpr std::array kPieceTimes{1ms, 3ms};
  std::array<Pace, 2> paces;
  std::array<int, 2> pieces{};
  Clock::time_point now = kStart;
  for (int layer = 0; layer < 50; ++layer) {
    pieces = {};
    for (int piece = 0; piece < 40; ++piece) {
      const int drive =
          paces[1].seconds_for(kPieceBytes, now) < paces[0].seconds_for(kPieceBytes, now) ? 1 : 0;
      paces.at(drive).start(kPieceBytes, now);
      ++pieces.at(drive);
    }
    for (const int drive : {0, 1}) {
      for (int i = 1; i <= pieces.at(drive); ++i)
        paces.at(drive).finish(kPieceBytes, now + i * kPieceTimes.at(drive));
    }
    now += 200ms;
  }
  EXPECT_EQ(pieces, (std::array{30, 10}));
  EXPECT_NEAR(paces[0].bytes_per_second().value_or(0), 1e8, 1e7);
}

TEST(Pace, AStalledDriveGetsNoMoreAndANeglectedOneIsTried) {
  Pace pace;
  const double fresh = pace.seconds_for(kPieceBytes, Clock::time_point());
  pace.start(kPieceBytes, kStart);
  EXPECT_GT(pace.seconds_for(kPieceBytes, kStart + 10s), 1000 * fresh);
  pace.finish(kPieceBytes, kStart + 10s);
  EXPECT_GT(pace.seconds_for(kPieceBytes, kStart + 11s), 1000 * fresh);
  EXPECT_EQ(pace.seconds_for(kPieceBytes, kStart + 13s), 0);
}

TEST(Patience, RunsOutBitByBitUnlessGainsMakeUpForIt) {
  Patience slow, uneven;
  int jobs = 0;
  for (; !slow.is_resting(kStart); ++jobs) slow.record(10ms, 37ms, kStart);
  EXPECT_EQ(jobs, 10);
  for (int i = 0; i < 1000; ++i) uneven.record(10ms, i % 20 == 0 ? 200ms : 1ms, kStart);
  EXPECT_FALSE(uneven.is_resting(kStart));
  EXPECT_LE(uneven.limit(10ms), 262ms);
}

TEST(Backoff, DoublesWhileFailuresFollowEachOther) {
  Backoff backoff;
  Clock::time_point now = kStart;
  const auto rest = [&] {
    const Clock::time_point failed = now;
    for (backoff.fail(now); !backoff.is_over(now);) now += 1s;
    return now - failed;
  };
  for (const auto expected : {1s, 2s, 4s, 8s, 16s, 32s, 32s}) EXPECT_EQ(rest(), expected);
  now += 1min;
  EXPECT_EQ(rest(), 1s);
}

}  // namespace
}  // namespace larder::policy
