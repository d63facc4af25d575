#include "shared/base/units.h"

#include <fmt/format.h>

namespace larder::base {

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / kKiB;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (value < kKiB) return fmt::format("{:.1f} {}", value, unit);
    value /= kKiB;
  }
  return fmt::format("{:.1f} TiB", value);
}

}  // namespace larder::base
