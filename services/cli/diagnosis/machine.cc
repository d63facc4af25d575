#include <fmt/format.h>
#include <fmt/ranges.h>
#include <linux/io_uring.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <fstream>
#include <system_error>

#include "kernels/self_check.h"
#include "services/cli/diagnosis/findings.h"
#include "shared/base/descriptor.h"
#include "shared/base/error.h"
#include "shared/store/budget.h"
#include "shared/store/segment.h"

namespace larder::cli {
namespace {

using base::format_bytes;
using enum Level;

// Before Linux 5.12 a ring counts as locked memory. Nothing else of Larder's does.
constexpr std::uint64_t kRingBytes = 64 * base::kKiB;

// All ones, and so no limit, if it cannot be read.
std::uint64_t kernel_setting(const std::string& name) {
  std::uint64_t value = 0;
  return std::ifstream("/proc/sys/kernel/" + name) >> value ? value : UINT64_MAX;
}

Finding instruction_sets(const std::string& isa) {
  std::vector<std::string_view> names;
  for (const kernels::Kernels* each : kernels::supported_kernels()) names.emplace_back(each->name);
  const std::string text = fmt::format("{}", fmt::join(names, ", "));
  if (!isa.empty() && std::ranges::count(names, isa) == 0)
    return {"kernels", fmt::format("{}; not {}", text, isa), kProblem, "compute will not start",
            "larder serve --isa auto"};
  const kernels::Kernels& chosen = kernels::select_kernels(isa);
  if (kernels::answers_digest(chosen) != kernels::kKnownDigest) {
    return {"kernels", fmt::format("{} fail their known-answer check", chosen.name), kProblem,
            "compute will not start", "larder serve --isa reference"};
  }
  if (names.size() > 1) return {"kernels", text};
  return {"kernels", "only the scalar reference: this CPU shows neither AVX2 nor Arm's dotprod",
          kWarning, "arithmetic is many times slower",
          "in a virtual machine, pass the host's CPU through: qemu -cpu host"};
}

Finding io_uring() {
  io_uring_params parameters{};
  if (base::Descriptor(static_cast<int>(::syscall(SYS_io_uring_setup, 1, &parameters))))
    return {"io_uring", "available"};
  const std::string text = "blocked: " + std::generic_category().message(errno);
  const std::uint64_t disabled = kernel_setting("io_uring_disabled");
  return {"io_uring", text, kWarning,
          "the loader reads with 16 threads, which takes more CPU and keeps fewer reads in flight",
          disabled == 1 || disabled == 2
              ? "sudo sysctl kernel.io_uring_disabled=0"
              : "allow io_uring_setup, io_uring_enter and io_uring_register: docker run "
                "--security-opt seccomp=PROFILE"};
}

Finding huge_pages() {
  if (const std::uint64_t page = ::getpagesize(); page > 4 * base::kKiB)
    return {"huge pages", "not used, since ordinary pages have " + format_bytes(page)};
  if (store::gets_huge_pages()) return {"huge pages", "shared memory gets them"};
  return {"huge pages", "shared memory gets none on request", kWarning,
          "decode from RAM may be a third slower, and a swap takes longer",
          "echo advise | sudo tee /sys/kernel/mm/transparent_hugepage/shmem_enabled"};
}

Finding shared_memory(std::uint64_t wanted_bytes) {
  const std::uint64_t page = ::getpagesize();
  const std::uint64_t limit = std::min(
      kernel_setting("shmmax"), std::min(kernel_setting("shmall"), UINT64_MAX / page) * page);
  if (limit >= wanted_bytes)
    return {"shared memory", "its limits allow " + format_bytes(wanted_bytes)};
  return {"shared memory",
          fmt::format("limited to {}, of the {} that Larder may take", format_bytes(limit),
                      format_bytes(wanted_bytes)),
          kProblem, "a larger cache cannot be made",
          fmt::format("sudo sysctl kernel.shmmax={} kernel.shmall={}", wanted_bytes,
                      base::divide_up(wanted_bytes, page))};
}

Finding locked_memory() {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  const std::string text =
      limit.rlim_cur == RLIM_INFINITY ? "no limit" : "limited to " + format_bytes(limit.rlim_cur);
  if (limit.rlim_cur >= kRingBytes) return {"locked memory", text + ", which is enough"};
  return {"locked memory", text, kWarning, "before Linux 5.12, io_uring cannot be set up",
          "ulimit -l 8192"};
}

Finding memory(const base::Host& host, std::uint64_t wanted_bytes) {
  const std::uint64_t installed = base::value_of("/proc/meminfo", "MemTotal:") * base::kKiB;
  const bool is_limited = host.ram_bytes < installed;
  const std::string text = fmt::format(
      "{} · {} · {} free", format_bytes(installed),
      is_limited ? "the cgroup allows " + format_bytes(host.ram_bytes) : "no cgroup limit",
      format_bytes(host.available_bytes));
  if (wanted_bytes > host.ram_bytes) {
    return {"memory", text, kProblem,
            fmt::format("a `memory` of {} cannot be had", format_bytes(wanted_bytes)),
            fmt::format("larder serve --memory {}M", host.ram_bytes / base::kMiB)};
  }
  if (host.ram_bytes >= installed / 2) return {"memory", text};
  return {"memory", text, kWarning, "most of the RAM cannot hold experts",
          "sudo systemctl set-property SLICE MemoryMax=SIZE, or docker update --memory SIZE"};
}

Finding swap() {
  const std::uint64_t bytes = base::value_of("/proc/meminfo", "SwapTotal:") * base::kKiB;
  if (bytes == 0) return {"swap", "none"};
  return {"swap", format_bytes(bytes), kWarning,
          "the kernel may swap the cache out, and a hit then waits for the disk",
          "sudo systemctl set-property larder.slice MemorySwapMax=0, or sudo swapoff -a"};
}

void add_segments(Findings& findings) {
  const std::vector<store::IdleSegment> idle = store::find_idle_segments();
  if (idle.empty()) findings.push_back({"segments", "none is left over"});
  for (const store::IdleSegment& segment : idle) {
    findings.push_back({"segments",
                        fmt::format("instance '{}' is stopped, and keeps one", segment.instance),
                        kWarning, format_bytes(segment.bytes) + " of memory, until it is freed",
                        fmt::format("ipcrm -m {}", segment.id)});
  }
}

}  // namespace

void examine_machine(const base::BudgetOptions& budget, const std::string& isa,
                     Findings& findings) {
  const base::Host host = base::inspect_host();
  const std::uint64_t wanted = store::memory_bound(budget.sizing, host);
  findings.insert(findings.end(),
                  {instruction_sets(isa), io_uring(), huge_pages(), shared_memory(wanted),
                   locked_memory(), memory(host, wanted), swap()});
  if (budget.gpus == 0U) {
    findings.push_back({"GPU", "turned off"});
  } else {
    examine_gpus(findings);
  }
  add_segments(findings);
}

}  // namespace larder::cli
