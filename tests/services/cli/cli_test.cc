#include <gmock/gmock.h>

#include "services/cli/client/conversation.h"
#include "services/cli/supervisor/restart_policy.h"
#include "services/cli/terminal/output.h"

namespace larder::cli {
namespace {

using namespace std::chrono_literals;

TEST(RestartPolicy, BacksOffAndGivesUpOnlyInACrashLoop) {
  RestartPolicy policy;
  for (int death = 0; death < 100; ++death) EXPECT_EQ(policy.delay_after_death(5s), 0ms);
  for (int death = 0; death < 100; ++death) EXPECT_EQ(policy.delay_after_death(999ms), 25ms);
  for (const auto delay : {25ms, 50ms, 100ms, 200ms, 400ms, 800ms, 1600ms, 2000ms, 2000ms}) {
    EXPECT_EQ(policy.delay_after_death(std::nullopt), delay);
  }
  EXPECT_EQ(policy.delay_after_death(std::nullopt), std::nullopt);
}

TEST(Printable, DropsControlsAndKeepsText) {
  EXPECT_EQ(printable("a\033[2J\a\r\b\x7f\u009b31m"), "a[2J31m");
  EXPECT_EQ(printable("é\u00a0Û日本\t😀\n"), "é\u00a0Û日本\t😀\n");
  EXPECT_EQ(printable("\xc2\033\x9b"), "");
}

TEST(Statistics, LeaveOutWhatIsNotKnown) {
  EXPECT_EQ(format_statistics({250, 14.23, 910, 90}, 5476083302),
            "250 tokens · 14.2 tok/s · 91% cache hits · 5.1 GiB");
  EXPECT_EQ(format_statistics({.tokens = 1}, 0), "1 token");
}

}  // namespace
}  // namespace larder::cli
