#include "services/gateway/media/confinement.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <functional>

#include "shared/base/units.h"

namespace larder::gateway::media {
namespace {

constexpr std::uint64_t kRoomBytes = 64 * base::kMiB;

// Ends with the call's errno, or with 0 if it succeeds.
[[noreturn]] void call_confined(const std::function<long()>& call) {
  confine(::getppid(), kRoomBytes, 1);
  ::syscall(SYS_exit_group, call() == -1 ? errno : 0);
  std::abort();
}

long map_memory(std::size_t bytes, int protection, int sharing) {
  return reinterpret_cast<long>(::mmap(nullptr, bytes, protection, sharing | MAP_ANONYMOUS, -1, 0));
}

TEST(Confinement, ForbidsFilesSocketsProcessesAndNewCode) {
  const rlimit none{};
  const std::function<long()> calls[] = {
      [] { return ::open("/dev/null", O_RDONLY); },
      [] { return ::socket(AF_UNIX, SOCK_STREAM, 0); },
      [] { return ::syscall(SYS_clone, SIGCHLD, nullptr, nullptr, nullptr, 0); },
      [] { return ::syscall(SYS_execve, "/proc/self/none", nullptr, nullptr); },
      [] { return ::kill(::getpid(), 0); },
      [&] { return ::setrlimit(RLIMIT_CORE, &none); },
      [] { return map_memory(4096, PROT_READ | PROT_EXEC, MAP_PRIVATE); },
  };
  for (const auto& call : calls)
    EXPECT_EXIT(call_confined(call), testing::ExitedWithCode(EPERM), "") << &call - calls;
}

TEST(Confinement, BoundsMemory) {
  if (LARDER_SANITIZED) GTEST_SKIP() << "a sanitizer's memory is not bounded";
  for (const int sharing : {MAP_PRIVATE, MAP_SHARED}) {
    EXPECT_EXIT(call_confined([&] { return map_memory(kRoomBytes / 2, PROT_WRITE, sharing); }),
                testing::ExitedWithCode(0), "");
    EXPECT_EXIT(call_confined([&] { return map_memory(kRoomBytes, PROT_WRITE, sharing); }),
                testing::ExitedWithCode(ENOMEM), "");
  }
}

TEST(Confinement, EndsAnEndlessLoop) {
  const auto spin = [] {
    for (const volatile bool goes_on = true; goes_on;) continue;
    return 0L;
  };
  EXPECT_EXIT(call_confined(spin), testing::KilledBySignal(SIGXCPU), "");
}

}  // namespace
}  // namespace larder::gateway::media
