#include "shared/swap/program.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <vector>

#include "shared/base/error.h"
#include "shared/base/listener.h"
#include "shared/base/log.h"
#include "shared/base/read_file.h"
#include "shared/swap/words.h"

namespace larder::swap {
namespace {

namespace fs = std::filesystem;

// Set for a chosen program, which must not look for another.
constexpr const char* kChosenVariable = "LARDER_CHOSEN_PROGRAM";

// As execve takes them.
struct Strings {
  explicit Strings(std::vector<std::string> given) : texts(std::move(given)) {
    for (std::string& text : texts) pointers.push_back(text.data());
    pointers.push_back(nullptr);
  }

  std::vector<std::string> texts;
  std::vector<char*> pointers;
};

std::vector<std::string> arguments_for(const fs::path& program) {
  std::vector<std::string> arguments;
  std::istringstream own(base::read_file("/proc/self/cmdline"));
  for (std::string argument; std::getline(own, argument, '\0');) arguments.push_back(argument);
  arguments.at(0) = program;
  return arguments;
}

// The watchdog passes to whichever process is the main one, and so does the listening socket.
std::vector<std::string> environment_with(Record::Texts given, const Bequest& bequest) {
  if (bequest.listener >= 0)
    given[base::kListenerVariable] = std::to_string(words::kListenerDescriptor);
  std::vector<std::string> variables;
  variables.reserve(given.size());
  for (const auto& [name, value] : given) variables.push_back(fmt::format("{}={}", name, value));
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string other(*variable, std::strcspn(*variable, "="));
    if (!given.contains(other) && other != "WATCHDOG_PID" && other != words::kOfferVariable)
      variables.emplace_back(*variable);
  }
  return variables;
}

// Above the numbers that a successor gets them as, so that neither dup2 closes the other.
base::Descriptor duplicate(int socket) {
  if (socket < 0) return {};
  base::Descriptor copy(::fcntl(socket, F_DUPFD_CLOEXEC, words::kListenerDescriptor + 1));
  if (!copy) base::fail_errno("cannot duplicate a socket");
  return copy;
}

// Libraries open descriptors without that flag. Before Linux 5.11 this does nothing.
void close_all_on_exec() { ::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC); }

// With system calls alone, since after a clone other threads may have held any lock. It returns
// only if it fails.
void execute(const char* program, const Strings& arguments, const Strings& environment,
             const base::Descriptor& listener) {
  sigset_t no_signals;
  sigemptyset(&no_signals);
  if ((!listener || ::dup2(listener.get(), words::kListenerDescriptor) >= 0) &&
      ::sigprocmask(SIG_SETMASK, &no_signals, nullptr) == 0) {
    ::execve(program, arguments.pointers.data(), environment.pointers.data());
  }
}

}  // namespace

Bequest Bequest::of_this_process(int listener) {
  Bequest bequest{listener};
  ::prctl(PR_GET_PDEATHSIG, &bequest.parent_death_signal);
  return bequest;
}

void become_chosen_program(const Record& record, const std::string& service) {
  const auto chosen = record.programs.find(service);
  if (std::error_code none; chosen == record.programs.end() ||
                            std::getenv(kChosenVariable) != nullptr ||
                            fs::equivalent(chosen->second, "/proc/self/exe", none)) {
    return;
  }
  const std::string& program = chosen->second;
  execute(program.c_str(), Strings(arguments_for(program)),
          Strings(environment_with({{kChosenVariable, program}}, {})), {});
  const char* reason = ::strerrordesc_np(errno);
  base::log_warning("cannot run {}, which the last swap brought in: {}; going on without it",
                    program, reason);
}

void start_afresh(const Bequest& bequest) {
  ::prctl(PR_SET_PDEATHSIG, bequest.parent_death_signal);
  close_all_on_exec();
  execute("/proc/self/exe", Strings(arguments_for(program_invocation_name)),
          Strings(environment_with({{kChosenVariable, program_invocation_name}}, bequest)),
          duplicate(bequest.listener));
  base::log_error("cannot start afresh: {}", ::strerrordesc_np(errno));
  std::_Exit(EXIT_FAILURE);
}

Successor::Successor(const Record& offer, const std::string& service, const Bequest& bequest) {
  auto [own_end, other_end] = base::LocalSocket::pair();
  channel_ = std::move(own_end);
  const base::Descriptor to_predecessor = duplicate(other_end.descriptor());
  const base::Descriptor listener = duplicate(bequest.listener);
  const std::string& program = offer.programs.at(service);
  Record::Texts variables = offer.variables;
  variables[words::kOfferVariable] = offer.id;
  const Strings arguments(arguments_for(program));
  const Strings environment(environment_with(std::move(variables), bequest));
  std::string refusal = fmt::format("{}it cannot be run: ", words::kRefused);
  const pid_t parent = ::getppid();

  int handle = -1;
  pid_ = ::syscall(SYS_clone, CLONE_PARENT | CLONE_PIDFD | SIGCHLD, nullptr, &handle, nullptr, 0);
  if (pid_ < 0) base::fail_errno("cannot start a process");
  if (pid_ > 0) {
    handle_ = base::Descriptor(handle);
    return;
  }
  close_all_on_exec();
  if (::prctl(PR_SET_PDEATHSIG, bequest.parent_death_signal) == 0 && ::getppid() == parent &&
      ::dup2(to_predecessor.get(), words::kPredecessorDescriptor) >= 0) {
    execute(program.c_str(), arguments, environment, listener);
  }
  char* reason = const_cast<char*>(::strerrordesc_np(errno));
  const std::array<iovec, 2> parts{
      {{refusal.data(), refusal.size()}, {reason, std::strlen(reason)}}};
  std::ignore = ::writev(to_predecessor.get(), parts.data(), parts.size());
  ::syscall(SYS_exit_group, EXIT_FAILURE);
}

base::LocalSocket Successor::release() {
  handle_ = {};
  return std::move(channel_);
}

Successor::~Successor() {
  if (handle_) ::syscall(SYS_pidfd_send_signal, handle_.get(), SIGKILL, nullptr, 0);
}

}  // namespace larder::swap
