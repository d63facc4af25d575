#include "shared/base/durations.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace larder::base {

std::string format_duration(double seconds) {
  constexpr double kMostSeconds = 99 * 3600;
  if (!(seconds <= kMostSeconds)) return "over 99 h";
  const auto whole = static_cast<unsigned>(std::ceil(std::max(seconds, 0.0)));
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

std::string format_token_rate(double tokens_per_second) {
  return fmt::format("{:.{}f} tok/s", tokens_per_second, tokens_per_second < 1 ? 2 : 1);
}

}  // namespace larder::base
