#include "services/cli/supervisor/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <thread>

#include "services/cli/terminal/output.h"
#include "shared/base/error.h"
#include "shared/base/settings_flags.h"

namespace larder::cli {
namespace {

constexpr int kFirstListenDescriptor = 3;
constexpr int kCannotExecute = 127;
constexpr std::chrono::milliseconds kPollEvery{2};
constexpr std::chrono::seconds kTimeToDie{10};

// dup2 alone would leave close-on-exec set if the two were the same.
void inherit_as(int descriptor, int number) {
  if (::dup2(descriptor, number) < 0 || ::fcntl(number, F_SETFD, 0) != 0) {
    base::fail_errno("cannot pass descriptor {}", number);
  }
}

void prepare(const Launch& launch, pid_t parent) {
  ::setsid();
  std::signal(launch.death_signal, SIG_DFL);
  ::prctl(PR_SET_PDEATHSIG, launch.death_signal);
  if (::getppid() != parent) std::_Exit(EXIT_FAILURE);

  for (const char* name : {"NOTIFY_SOCKET", "LISTEN_FDS", "LISTEN_PID", "WATCHDOG_USEC",
                           "WATCHDOG_PID", base::kApiKeyVariable}) {
    ::unsetenv(name);
  }
  for (const auto& [name, value] : launch.variables) ::setenv(name.c_str(), value.c_str(), 1);
  if (launch.output >= 0) inherit_as(launch.output, STDOUT_FILENO);
  if (launch.listener >= 0) {
    inherit_as(launch.listener, kFirstListenDescriptor);
    ::setenv("LISTEN_FDS", "1", 1);
    ::setenv("LISTEN_PID", std::to_string(::getpid()).c_str(), 1);
  }
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

[[noreturn]] void become(const Launch& launch, pid_t parent) noexcept {
  try {
    prepare(launch, parent);
    std::vector<const char*> argv = {launch.program.c_str()};
    for (const std::string& argument : launch.arguments) argv.push_back(argument.c_str());
    argv.push_back(nullptr);
    ::execv(launch.is_this_program ? "/proc/self/exe" : argv[0],
            const_cast<char* const*>(argv.data()));
    base::fail_errno("larder: cannot run {}", launch.program.string());
  } catch (const std::exception& error) {
    print_note(error.what());
  }
  std::_Exit(kCannotExecute);
}

}  // namespace

Child::Child(const Launch& launch) : grace_(launch.grace) {
  const pid_t parent = ::getpid();
  group_ = pid_ = ::fork();
  if (pid_ < 0) base::fail_errno("cannot start {}", launch.program.string());
  if (pid_ == 0) become(launch, parent);
  // The group exists from the child's first step, unless it is killed even before that.
  while (::getpgid(pid_) != pid_) {
    if (::waitpid(pid_, nullptr, WNOHANG) == pid_) {
      ending_ = "was killed as it started";
      return;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

Child::~Child() {
  if (grace_ && !ending_ && reap()) {
    ::kill(-group_, SIGTERM);
    ::kill(-group_, SIGCONT);
    const auto end = std::chrono::steady_clock::now() + *grace_;
    while (reap() && std::chrono::steady_clock::now() < end)
      std::this_thread::sleep_for(kPollEvery);
  }
  kill();
}

// A group's number is safe to use only while it has a member that is not yet reaped.
void Child::kill() {
  if (reap()) ::kill(-group_, SIGKILL);
  // One that waits for a drive which hangs cannot end.
  const auto end = std::chrono::steady_clock::now() + kTimeToDie;
  while (reap() && std::chrono::steady_clock::now() < end) std::this_thread::sleep_for(kPollEvery);
}

void Child::terminate() {
  if (reap()) ::kill(-group_, SIGTERM);
}

bool Child::reap() {
  int status = 0;
  pid_t ended = 0;
  while ((ended = ::waitpid(-group_, &status, WNOHANG)) > 0) {
    if (ended != pid_) continue;
    ending_ = WIFEXITED(status) ? fmt::format("exited with status {}", WEXITSTATUS(status))
                                : fmt::format("died of signal {} ({})", WTERMSIG(status),
                                              ::strsignal(WTERMSIG(status)));
  }
  return ended == 0;
}

void Child::follow(pid_t successor) {
  pid_ = successor;
  ending_.reset();
  if (::getpgid(successor) != group_) ending_ = "died as it took over";
}

std::filesystem::path sibling_program(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

}  // namespace larder::cli
