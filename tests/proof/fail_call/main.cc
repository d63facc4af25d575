// fail_call N LOG PROGRAM [ARGUMENT...]
//
// Becomes PROGRAM, keeping its pid, and fails its Nth system call (none if N is 0). The calls of
// all its threads and descendants count in the order of their arrival, but not the dynamic
// linker's, and a sanitizer's is never the one to fail. LOG gets a line for each call up to the
// Nth, which ends with the error's name. A forked monitor answers for the kernel, through seccomp's
// user notification (Linux 5.8), and ends with the last process that it watches.

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <fstream>
#include <vector>

#include "shared/base/error.h"
#include "tests/proof/fail_call/calls.h"

namespace larder::proof {
namespace {

constexpr int kNoSeccomp = 77;  // the exit status
constexpr int kNotYet = -2;
// Linux 6.6 can hand the core straight from caller to monitor; newer than Debian 12's headers.
constexpr unsigned long kSetFlags = SECCOMP_IOW(4, __u64);
constexpr unsigned long kSyncWakeUp = 1;

// From here on, this thread's fallible calls wait for an answer on the descriptor returned.
int install_filter() {
  // Static, because freeing it might be a call, which nobody could answer yet.
  static std::vector<sock_filter> code;
  code.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)));
  for (const unsigned call : infallible_calls()) {
    code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF));
  const sock_fprog program{static_cast<unsigned short>(code.size()), code.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return -1;
  return ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                   &program);
}

// Reading or writing an eventfd or its kin cannot fail.
bool is_on_counter(const seccomp_notif& call) {
  if (call.data.nr != SYS_read && call.data.nr != SYS_write) return false;
  const std::string link = fmt::format("/proc/{}/fd/{}", call.pid, call.data.args[0]);
  std::string target(64, '\0');
  return ::readlink(link.c_str(), target.data(), target.size()) > 0 &&
         target.starts_with("anon_inode:");
}

// A failure in the dynamic linker would test nothing of the program.
bool is_from_linker(const seccomp_notif& call) {
  constexpr std::uint64_t kLinkerBytes = 256 << 10;  // the libraries are mapped below it
  std::ifstream file(fmt::format("/proc/{}/auxv", call.pid));
  for (Elf64_auxv_t entry{}; file.read(reinterpret_cast<char*>(&entry), sizeof entry);) {
    if (entry.a_type != AT_BASE) continue;
    return call.data.instruction_pointer - entry.a_un.a_val < kLinkerBytes;
  }
  return false;
}

// A sanitizer cannot do without its own calls. UBSan tests an address by writing it to a pipe,
// which is the only one made without flags.
bool is_from_sanitizer(const seccomp_notif& call) {
  if (call.data.nr == SYS_pipe2) return call.data.args[1] == 0;
  std::ifstream maps(fmt::format("/proc/{}/maps", call.pid));
  for (std::string line; std::getline(maps, line);) {
    const std::uint64_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    if (call.data.instruction_pointer < end) return line.find("san.so") != std::string::npos;
  }
  return false;
}

void answer_calls(int listener, long failing, int log) {
  bool started = false;
  std::uint32_t linking = 0;  // the process that last called execve, until its own first call
  for (long count = 0;;) {
    pollfd waiting{listener, POLLIN};
    if (::poll(&waiting, 1, -1) > 0 && (waiting.revents & POLLIN) == 0) return;
    seccomp_notif call{};
    if (::ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;  // its caller has gone
    seccomp_notif_resp answer{.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    const bool armed = started && (failing == 0 || count < failing);
    if (armed && call.pid == linking && !is_from_linker(call)) linking = 0;
    if (armed && call.pid != linking && !is_on_counter(call) &&
        !(count + 1 == failing && is_from_sanitizer(call))) {
      const Failure failure = failure_of(call.data.nr);
      if (++count == failing) {
        answer = {.id = call.id, .error = -failure.error_number};
        ::dprintf(log, "%s %s\n", failure.call.c_str(), ::strerrorname_np(failure.error_number));
      } else {
        ::dprintf(log, "%s\n", failure.call.c_str());
      }
    }
    if (call.data.nr == SYS_execve) {
      started = true;
      linking = call.pid;
    }
    ::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
  }
}

[[noreturn]] void monitor(const std::atomic<int>& published, pid_t parent, long failing, int log) {
  while (published == kNotYet && ::getppid() == parent) ::usleep(100);
  const int listener = published;
  if (listener >= 0 && ::unshare(CLONE_FILES) == 0) {
    // An inherited pipe or socket must close when the program does.
    for (int other = 0; other < std::max(listener, log); ++other) {
      if (other != listener && other != log) ::close(other);
    }
    ::ioctl(listener, kSetFlags, kSyncWakeUp);
    answer_calls(listener, failing, log);
  }
  ::_exit(0);
}

int run(long failing, const char* log_path, char** command) {
  const int log = ::open(log_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (log < 0) base::fail_errno("cannot create {}", log_path);
  void* page =
      ::mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) base::fail_errno("cannot map a page");
  auto& listener = *new (page) std::atomic<int>(kNotYet);

  // The descriptor table is shared, since sending the listener would take a call that waits on it.
  const pid_t self = ::getpid();
  const long child = ::syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
  if (child < 0) base::fail_errno("cannot start the monitor");
  if (child == 0) monitor(listener, self, failing, log);
  listener = install_filter();
  if (listener < 0) {
    std::perror("fail_call: cannot use seccomp's user notification");
    return kNoSeccomp;
  }
  ::execv(command[0], command);
  base::fail_errno("cannot run {}", command[0]);
}

}  // namespace
}  // namespace larder::proof

int main(int argc, char** argv) {
  try {
    if (argc < 4) larder::base::fail("usage: fail_call N LOG PROGRAM [ARGUMENT...]");
    return larder::proof::run(std::stol(argv[1]), argv[2], argv + 3);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fail_call: %s\n", error.what());
    return 1;
  }
}
