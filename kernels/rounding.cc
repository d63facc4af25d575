#include "kernels/rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace larder::kernels {
namespace {

struct Narrow {
  float largest;
  float least_normal;
  float last_place;  // of a number from 1 to 2
};

constexpr Narrow kE4M3{448, 0x1p-6F, 0x1p-3F};
constexpr Narrow kE2M1{6, 1, 0.5F};

float power_of_two_below(float size) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(size) & 0x7F800000U);
}

float power_of_two_above(float size) {
  const float below = power_of_two_below(size);
  return below < size ? 2 * below : below;
}

// Adding a float whose last place is the narrow one's does the rounding.
float nearest(const Narrow& narrow, float value) {
  const float size = std::min(std::fabs(value), narrow.largest);
  const float bias =
      power_of_two_below(std::max(size, narrow.least_normal)) * narrow.last_place * 0x1p23F;
  return std::copysign(size + bias - bias, value);
}

float scale_for(Rounding rounding, float top) {
  if (rounding == Rounding::kFp8)
    return power_of_two_above(std::max(top, 1e-4F) * (1 / kE4M3.largest));
  if (rounding == Rounding::kMxFp4)
    return power_of_two_above(std::max(top * (1 / kE2M1.largest), 0x1p-126F));
  return nearest(kE4M3, std::max(top / kE2M1.largest, 0x1p-9F));
}

}  // namespace

void round_values(Rounding rounding, std::span<float> values) {
  if (rounding == Rounding::kNone) return;
  const std::size_t width = rounding == Rounding::kNvFp4 ? 16 : 32;
  const Narrow& narrow = rounding == Rounding::kFp8 ? kE4M3 : kE2M1;
  for (std::size_t first = 0; first < values.size(); first += width) {
    const std::span<float> block = values.subspan(first, std::min(width, values.size() - first));
    float top = 0;
    for (const float value : block) top = std::max(top, std::fabs(value));
    const float scale = scale_for(rounding, top);
    for (float& value : block) value = nearest(narrow, value / scale) * scale;
  }
}

}  // namespace larder::kernels
