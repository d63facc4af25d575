// What this machine can do at best, measured in a few seconds.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "kernels/kernels.h"
#include "shared/checkpoint/checkpoint.h"

namespace larder::cli {

// Each is a rate a second.
struct Limits {
  double memory_bytes = 0;
  double integer_macs = 0;
  double float_macs = 0;
  std::optional<double> disk_bytes;  // empty if the file cannot be read past the page cache
};

double memory_rate(std::uint32_t threads);
std::optional<double> disk_rate(const std::filesystem::path& path);

std::vector<std::filesystem::path> largest_on_each_device(std::vector<checkpoint::File> files);

// Of the drive that holds this folder, or would, from a file that is written for the purpose.
std::optional<double> disk_rate_at(std::filesystem::path folder);

Limits measure_limits(const kernels::Kernels& kernels, std::uint32_t threads,
                      const std::filesystem::path& file);

// Measures arithmetic again, and keeps the higher rates: on a shared machine it can halve for
// seconds.
void raise_arithmetic(Limits& limits, const kernels::Kernels& kernels, std::uint32_t threads);

}  // namespace larder::cli
