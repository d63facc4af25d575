#include "services/cli/benchmark/gpus.h"

#include <exception>

#include "kernels/cuda/device.h"

namespace larder::cli {

GpuCensus find_gpus() {
  const kernels::cuda::Census found = kernels::cuda::count_devices();
  GpuCensus census{.trouble = found.why_none};
  for (int number = 0; number < found.devices; ++number) {
    try {
      const auto device = kernels::cuda::open_device(number);
      census.gpus.push_back({number, device->name(), device->free_bytes()});
    } catch (const std::exception& error) {
      census.trouble = error.what();
    }
  }
  return census;
}

}  // namespace larder::cli
