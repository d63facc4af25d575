#include "services/gateway/media/child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "services/gateway/media/job.h"
#include "shared/base/error.h"

namespace larder::gateway::media {
namespace {

// Only what the program needs in order to start as the gateway did.
std::vector<char*> child_environment() {
  std::vector<char*> kept;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    for (const std::string_view name : {"LD_LIBRARY_PATH=", "ASAN_OPTIONS=", "UBSAN_OPTIONS="})
      if (std::string_view(*variable).starts_with(name)) kept.push_back(*variable);
  }
  kept.push_back(nullptr);
  return kept;
}

pid_t spawn_decoder(const base::Descriptor& socket) {
  const auto check = [](int error) {
    if (error != 0) base::fail_with_code(error, "cannot start the decoder");
  };
  posix_spawn_file_actions_t actions;
  check(::posix_spawn_file_actions_init(&actions));
  const std::unique_ptr<posix_spawn_file_actions_t, int (*)(posix_spawn_file_actions_t*)> owner(
      &actions, ::posix_spawn_file_actions_destroy);
  check(::posix_spawn_file_actions_adddup2(&actions, socket.get(), STDIN_FILENO));
  check(::posix_spawn_file_actions_adddup2(&actions, socket.get(), STDOUT_FILENO));
  if (!LARDER_SANITIZED)  // a stranger's file must not write in the log
    check(::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0));
  check(::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1));

  posix_spawnattr_t attributes;
  check(::posix_spawnattr_init(&attributes));
  const std::unique_ptr<posix_spawnattr_t, int (*)(posix_spawnattr_t*)> attributes_owner(
      &attributes, ::posix_spawnattr_destroy);
  sigset_t none, all;
  sigemptyset(&none);
  sigfillset(&all);
  check(::posix_spawnattr_setsigmask(&attributes, &none));
  check(::posix_spawnattr_setsigdefault(&attributes, &all));
  check(::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF));

  const std::array<const char*, 3> arguments{"larder-decoder", kChildFlag, nullptr};
  pid_t pid = 0;
  check(::posix_spawn(&pid, "/proc/self/exe", &actions, &attributes,
                      const_cast<char* const*>(arguments.data()), child_environment().data()));
  return pid;
}

}  // namespace

Child::Child(std::chrono::seconds patience)
    : patience_(patience), deadline_(std::chrono::steady_clock::now() + patience) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    base::fail_errno("cannot make a socket for the decoder");
  socket_ = base::Descriptor(ends[0]);
  pid_ = spawn_decoder(base::Descriptor(ends[1]));
}

Child::~Child() {
  if (pid_ != 0) end();
}

void Child::send(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    await(POLLOUT);
    const ssize_t count =
        ::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0) {
      bytes = bytes.subspan(count);
    } else if (errno == EPIPE || errno == ECONNRESET) {
      return;
    } else if (errno != EAGAIN) {
      base::fail_errno("cannot write to the decoder");
    }
  }
}

void Child::receive(std::span<std::byte> into) {
  while (!into.empty()) {
    await(POLLIN);
    const ssize_t count = ::recv(socket_.get(), into.data(), into.size(), MSG_DONTWAIT);
    if (count > 0) {
      into = into.subspan(count);
    } else if (count == 0 || errno == ECONNRESET) {
      const int status = end();
      if (!WIFSIGNALED(status)) base::fail("the decoder ended with status {}", WEXITSTATUS(status));
      if (WTERMSIG(status) == SIGXCPU) throw OutOfTime();
      base::fail("the decoder was ended by signal {}", WTERMSIG(status));
    } else if (errno != EAGAIN) {
      base::fail_errno("cannot read from the decoder");
    }
  }
}

void Child::await(short event) const {
  pollfd socket{socket_.get(), event, 0};
  while (true) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline_ - std::chrono::steady_clock::now());
    if (left.count() <= 0) base::fail("the decoder did not finish within {} s", patience_.count());
    const int ready = ::poll(&socket, 1, static_cast<int>(left.count()));
    if (ready > 0) return;
    if (ready < 0 && errno != EINTR) base::fail_errno("cannot wait for the decoder");
  }
}

// One that is already ending keeps its own status.
int Child::end() {
  const pid_t pid = std::exchange(pid_, 0);
  ::kill(pid, SIGKILL);
  int status = 0;
  while (::waitpid(pid, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

}  // namespace larder::gateway::media
