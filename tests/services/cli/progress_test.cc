#include "services/cli/terminal/progress.h"

#include <gtest/gtest.h>

#include "shared/base/units.h"

namespace larder::cli {
namespace {

using base::kGiB;
using enum Progress::Unit;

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
