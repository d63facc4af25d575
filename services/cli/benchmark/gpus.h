// The machine's GPUs and their free memory. Each is opened for a moment, and none is kept.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace larder::cli {

struct GpuCensus {
  struct Gpu {
    int number = 0;
    std::string name;
    std::uint64_t free_bytes = 0;
  };

  std::vector<Gpu> gpus;
  std::string trouble;  // why there are none, or why one would not open
};

// Those that this build can use.
GpuCensus find_gpus();

}  // namespace larder::cli
