// What Linux says of this machine: its memory, cores, GPUs and drives. Each call asks anew.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace larder::base {

// What this process may use of the machine.
struct Host {
  std::uint64_t ram_bytes = 0;        // or the cgroup's limit, if that is less
  std::uint64_t available_bytes = 0;  // free or reclaimable, within the cgroup's limit
  std::uint32_t cores = 0;            // physical, within the affinity mask and the cgroup's quota
  std::uint32_t gpus = 0;             // that a driver of NVIDIA's, AMD's or Intel's has
};

Host inspect_host();

// The folder in /sys/block of the drive under an open file. Empty if there is no one drive.
std::optional<std::filesystem::path> drive_of(int file);

// What an open file's file system was mounted from, such as /dev/sda1. It does not wait for that.
std::optional<std::string> mount_source(int file);

// One of that drive's numbers, such as "max_sectors_kb".
std::optional<std::uint64_t> queue_number(int file, const char* name);

// The number after `key` in a file such as /proc/meminfo, or 0.
std::uint64_t value_of(const std::filesystem::path& path, std::string_view key);

}  // namespace larder::base
