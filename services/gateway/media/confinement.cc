#include "services/gateway/media/confinement.h"

#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <initializer_list>
#include <memory>

#include "shared/base/error.h"

namespace larder::gateway::media {
namespace {

void lower_limit(decltype(RLIMIT_AS) resource, rlim_t soft, rlim_t hard) {
  rlimit limit{};
  if (::getrlimit(resource, &limit) != 0) base::fail_errno("cannot read a resource limit");
  limit = {std::min(soft, limit.rlim_max), std::min(hard, limit.rlim_max)};
  if (::setrlimit(resource, &limit) != 0) base::fail_errno("cannot set a resource limit");
}

// The limit is on addresses, since RLIMIT_DATA would miss shared mappings. The program's code,
// which the gateway has in memory anyway, is not counted.
void limit_memory(std::uint64_t bytes) {
  std::uint64_t mapped_pages = 0, data_pages = 0, other = 0;
  if (!(std::ifstream("/proc/self/statm") >> mapped_pages >> other >> other >> other >> other >>
        data_pages)) {
    base::fail("cannot read /proc/self/statm");
  }
  const rlim_t limit = (mapped_pages - data_pages) * ::sysconf(_SC_PAGESIZE) + bytes;
  lower_limit(RLIMIT_AS, limit, limit);
}

// Any other call fails and does not kill, so that a library may ask for what it can do without.
void filter_system_calls() {
  const std::unique_ptr<void, decltype(&seccomp_release)> filter(
      seccomp_init(SCMP_ACT_ERRNO(EPERM)), seccomp_release);
  if (!filter) base::fail("cannot make a seccomp filter");
  const auto check = [](int result) {
    if (result < 0) base::fail_with_code(-result, "cannot install a seccomp filter");
  };
  const auto allow = [&](int call, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    check(seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, call, conditions.size(),
                                 conditions.begin()));
  };
  allow(SCMP_SYS(read), {{0, SCMP_CMP_EQ, STDIN_FILENO, 0}});
  allow(SCMP_SYS(write), {{0, SCMP_CMP_EQ, STDOUT_FILENO, 0}});
  allow(SCMP_SYS(mmap), {{2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}});
  for (const int call : {SCMP_SYS(brk), SCMP_SYS(mremap), SCMP_SYS(munmap), SCMP_SYS(futex),
                         SCMP_SYS(restart_syscall), SCMP_SYS(exit_group)}) {
    allow(call);
  }
  if (LARDER_SANITIZED) {  // to keep its shadow memory, to probe an address, and to report
    for (const int call : {SCMP_SYS(madvise), SCMP_SYS(mprotect), SCMP_SYS(sigaltstack),
                           SCMP_SYS(pipe), SCMP_SYS(pipe2), SCMP_SYS(fcntl), SCMP_SYS(close),
                           SCMP_SYS(write), SCMP_SYS(getpid), SCMP_SYS(gettid)}) {
      allow(call);
    }
  }
  check(seccomp_load(filter.get()));
}

}  // namespace

void confine(pid_t parent, std::uint64_t memory_bytes, std::uint64_t cpu_seconds) {
  if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0) base::fail_errno("cannot tie it to the gateway");
  if (::getppid() != parent) base::fail("the gateway has ended");
  std::ofstream("/proc/self/oom_score_adj") << 1000;  // the first to go, where that is allowed
  lower_limit(RLIMIT_CORE, 0, 0);
  lower_limit(RLIMIT_CPU, cpu_seconds, cpu_seconds + 1);
  if (!LARDER_SANITIZED) limit_memory(memory_bytes);
  filter_system_calls();
}

}  // namespace larder::gateway::media
