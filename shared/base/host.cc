#include "shared/base/host.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "shared/base/units.h"

namespace larder::base {
namespace {

namespace fs = std::filesystem;

// The number at `index` in a one-line file. Empty for "max", "-1" and a missing file.
std::optional<std::uint64_t> number_in(const fs::path& path, int index = 0) {
  std::ifstream file(path);
  std::int64_t number = -1;
  for (int i = 0; i <= index; ++i) file >> number;
  if (!file || number < 0) return std::nullopt;
  return number;
}

// This process's cgroups and their ancestors: v2's, and v1's for one controller.
std::vector<fs::path> cgroups(const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file("/proc/self/cgroup");
  for (std::string id, names, path;
       std::getline(file, id, ':') && std::getline(file, names, ':') && std::getline(file, path);) {
    if (!names.empty() && !names.starts_with(controller + ",") && names != controller) continue;
    fs::path folder = fs::path("/sys/fs/cgroup") / names;
    folders.push_back(folder);
    for (const fs::path& step : fs::path(path).relative_path()) folders.push_back(folder /= step);
  }
  return folders;
}

void limit_to_cgroups(Host& host) {
  struct Names {
    const char *limit, *usage, *active_cache, *inactive_cache;
  };
  for (const fs::path& folder : cgroups("memory")) {
    for (const Names& names :
         {Names{"memory.max", "memory.current", "active_file", "inactive_file"},
          Names{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file",
                "total_inactive_file"}}) {
      const auto limit = number_in(folder / names.limit);
      if (!limit) continue;
      const std::uint64_t room = *limit + value_of(folder / "memory.stat", names.active_cache) +
                                 value_of(folder / "memory.stat", names.inactive_cache);
      const std::uint64_t used = number_in(folder / names.usage).value_or(0);
      host.ram_bytes = std::min(host.ram_bytes, *limit);
      host.available_bytes = std::min(host.available_bytes, room - std::min(room, used));
    }
  }
}

std::uint32_t cores() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  std::set<std::uint64_t> first_siblings;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const auto path = fmt::format("/sys/devices/system/cpu/cpu{}/topology/core_cpus_list", cpu);
    first_siblings.insert(number_in(path).value_or(cpu));
  }
  std::uint64_t count = first_siblings.size();
  const auto limit_to = [&](std::optional<std::uint64_t> quota,
                            std::optional<std::uint64_t> period) {
    if (quota && period) count = std::min(count, divide_up(*quota, *period));
  };
  for (const fs::path& folder : cgroups("cpu")) {
    limit_to(number_in(folder / "cpu.max"), number_in(folder / "cpu.max", 1));
    limit_to(number_in(folder / "cpu.cfs_quota_us"), number_in(folder / "cpu.cfs_period_us"));
  }
  return std::max<std::uint64_t>(count, 1);
}

// NVIDIA's driver has a list of its own, and may have render nodes too.
std::uint32_t gpus() {
  std::error_code no_driver;
  std::uint32_t count =
      std::distance(fs::directory_iterator("/proc/driver/nvidia/gpus", no_driver), {});
  for (const fs::path& node : fs::directory_iterator("/sys/class/drm", no_driver)) {
    const fs::path driver = fs::read_symlink(node / "device/driver", no_driver).filename();
    if (node.filename().string().starts_with("renderD") &&
        fs::exists("/dev/dri" / node.filename(), no_driver) &&
        (driver == "amdgpu" || driver == "i915" || driver == "xe" || driver == "nouveau"))
      ++count;
  }
  return count;
}

}  // namespace

Host inspect_host() {
  Host host{.ram_bytes = value_of("/proc/meminfo", "MemTotal:") * kKiB,
            .available_bytes = value_of("/proc/meminfo", "MemAvailable:") * kKiB,
            .cores = cores(),
            .gpus = gpus()};
  limit_to_cgroups(host);
  return host;
}

std::optional<fs::path> drive_of(int file) {
  struct stat status{};
  if (::fstat(file, &status) != 0) return std::nullopt;
  std::error_code error;
  const fs::path device = fs::canonical(
      fmt::format("/sys/dev/block/{}:{}", major(status.st_dev), minor(status.st_dev)), error);
  if (error) return std::nullopt;
  return fs::exists(device / "partition", error) ? device.parent_path() : device;
}

// A line has the mount's number, some fields, a lone "-", the type and the source: see proc(5).
std::optional<std::string> mount_source(int file) {
  const std::uint64_t mount = value_of(fmt::format("/proc/self/fdinfo/{}", file), "mnt_id:");
  std::ifstream table("/proc/self/mountinfo");
  for (std::string line, type, source; std::getline(table, line);) {
    if (line.starts_with(fmt::format("{} ", mount)) &&
        std::istringstream(line.substr(line.find(" - ") + 3)) >> type >> source) {
      return source;
    }
  }
  return std::nullopt;
}

std::optional<std::uint64_t> queue_number(int file, const char* name) {
  const std::optional<fs::path> drive = drive_of(file);
  return drive ? number_in(*drive / "queue" / name) : std::nullopt;
}

std::uint64_t value_of(const fs::path& path, std::string_view key) {
  std::ifstream file(path);
  std::uint64_t value = 0;
  for (std::string word; file >> word;) {
    if (word == key && file >> value) break;
  }
  return value;
}

}  // namespace larder::base
