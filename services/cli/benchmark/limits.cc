#include "services/cli/benchmark/limits.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <memory>
#include <random>
#include <set>

#include "services/cli/terminal/stop_signals.h"
#include "shared/base/descriptor.h"
#include "shared/base/error.h"
#include "shared/base/host.h"
#include "shared/base/write_file.h"
#include "shared/store/segment.h"

namespace larder::cli {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using base::kMiB;

// Well past the last cache of any CPU with that many cores.
constexpr std::uint64_t kLeastBufferBytes = 512 * kMiB;
constexpr std::uint64_t kBufferBytesPerThread = 32 * kMiB;
constexpr std::uint32_t kReadsInFlight = 16;

using Memory = std::unique_ptr<char, decltype(&std::free)>;

Memory huge_pages(std::uint64_t bytes) {
  Memory memory(static_cast<char*>(std::aligned_alloc(store::kHugePageBytes, bytes)), std::free);
  if (!memory) throw std::bad_alloc();
  ::madvise(memory.get(), bytes, MADV_HUGEPAGE);
  return memory;
}

// The best of three trials, in which each thread calls work(thread) until the time is up. It
// returns how much it did.
template <typename Work>
double best_rate(std::uint32_t threads, Clock::duration time, const Work& work) {
  double best = 0;
  for (int trial = 0; trial < 3; ++trial) {
    check_stop_signals();
    const Clock::time_point start = Clock::now();
    std::vector<std::future<double>> amounts;
    amounts.reserve(threads);
    for (std::uint32_t thread = 0; thread < threads; ++thread) {
      amounts.push_back(std::async(std::launch::async, [&, thread] {
        double amount = 0;
        while (amount == 0 || Clock::now() < start + time) amount += work(thread);
        return amount;
      }));
    }
    double total = 0;
    for (std::future<double>& amount : amounts) total += amount.get();
    best = std::max(best, total / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

}  // namespace

// One stream a thread is fastest on some CPUs, and four on others.
double memory_rate(std::uint32_t threads) {
  const std::uint64_t bytes = std::min(std::max(kLeastBufferBytes, threads * kBufferBytesPerThread),
                                       base::inspect_host().available_bytes / 2);
  const std::uint64_t share = base::round_up(bytes / threads, store::kHugePageBytes);
  const Memory memory = huge_pages(threads * share);
  best_rate(threads, 0s, [&](std::uint32_t thread) {  // on each thread's own NUMA node
    std::memset(memory.get() + thread * share, 1, share);
    return share;
  });
  double best = 0;
  for (const std::uint64_t streams : {1, 4}) {
    best = std::max(best, best_rate(threads, 100ms, [&](std::uint32_t thread) {
                      const volatile char* first = memory.get() + thread * share;
                      const std::uint64_t length = share / streams;
                      for (std::uint64_t line = 0; line < length; line += 64) {
                        for (std::uint64_t at = line; at < share; at += length)
                          static_cast<void>(+first[at]);
                      }
                      return share;
                    }));
  }
  return best;
}

std::optional<double> disk_rate(const std::filesystem::path& path) {
  const base::Descriptor file(::open(path.c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC));
  if (!file) return std::nullopt;
  const std::uint64_t pieces = base::divide_up(std::filesystem::file_size(path), kMiB);
  const Memory memory = huge_pages(kReadsInFlight * kMiB);
  std::vector<std::mt19937> randoms;
  randoms.reserve(kReadsInFlight);
  for (std::uint32_t seed = 0; seed < kReadsInFlight; ++seed) randoms.emplace_back(seed);
  return best_rate(kReadsInFlight, 300ms, [&](std::uint32_t thread) {
    const ssize_t got =
        ::pread(file.get(), memory.get() + thread * kMiB, kMiB, randoms[thread]() % pieces * kMiB);
    if (got <= 0) base::fail_errno("cannot read {}", path.string());
    return got;
  });
}

std::vector<std::filesystem::path> largest_on_each_device(std::vector<checkpoint::File> files) {
  std::ranges::sort(files, std::greater(), &checkpoint::File::bytes);
  std::set<dev_t> seen;
  std::vector<std::filesystem::path> paths;
  for (const checkpoint::File& file : files) {
    struct stat status{};
    if (::stat(file.path.c_str(), &status) == 0 && seen.insert(status.st_dev).second)
      paths.push_back(file.path);
  }
  return paths;
}

std::optional<double> disk_rate_at(std::filesystem::path folder) {
  constexpr std::uint64_t kFileBytes = 256 * kMiB;
  while (!exists(folder)) folder = absolute(folder).parent_path();
  const base::Descriptor file(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600));
  if (!file || space(folder).available < 2 * kFileBytes) return std::nullopt;
  std::string noise(kMiB, '\0');  // which no file system can compress
  std::ranges::generate(noise, std::minstd_rand(std::random_device()()));
  for (std::uint64_t at = 0; at < kFileBytes; at += kMiB) base::write_at(file, folder, at, noise);
  ::fdatasync(file.get());
  return disk_rate(fmt::format("/proc/self/fd/{}", file.get()));
}

Limits measure_limits(const kernels::Kernels& kernels, std::uint32_t threads,
                      const std::filesystem::path& file) {
  Limits limits{.memory_bytes = memory_rate(threads), .disk_bytes = disk_rate(file)};
  raise_arithmetic(limits, kernels, threads);
  return limits;
}

void raise_arithmetic(Limits& limits, const kernels::Kernels& kernels, std::uint32_t threads) {
  const auto rate = [&](bool floats) {
    return best_rate(threads, 40ms, [&](std::uint32_t) { return kernels.exercise(floats); });
  };
  limits.integer_macs = std::max(limits.integer_macs, rate(false));
  limits.float_macs = std::max(limits.float_macs, rate(true));
}

}  // namespace larder::cli
