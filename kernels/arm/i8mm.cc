// NEON with the int8 matrix instructions: Neoverse V1 and N2, and later.

#include "kernels/arm/neon.h"
#include "kernels/arm/targets.h"
#include "kernels/simd/table.h"

namespace larder::kernels::arm {
namespace {

struct Target {};

struct I8mm : Neon<Target> {
  static constexpr int kLargestInTwos = 255;

  // smmla multiplies eight columns of two tokens by those of two rows.
  template <int kLargest, std::size_t kWords>
  LARDER_INLINE static void group_dots(Ints* totals, const Words (&words)[kWords],
                                       const std::byte* const (&quants)[2], Ints multiplier) {
    int32x4_t upper_rows{};
    int32x4_t lower_rows{};
    LARDER_UNROLL
    for (std::size_t i = 0; i < kWords; i += 2) {
      const int8x16_t tokens =
          vcombine_s8(load_as<int8x8_t>(quants[0] + 4 * i), load_as<int8x8_t>(quants[1] + 4 * i));
      upper_rows = vmmlaq_s32(upper_rows, tokens, int8x16_t(zip32<false>(words[i], words[i + 1])));
      lower_rows = vmmlaq_s32(lower_rows, tokens, int8x16_t(zip32<true>(words[i], words[i + 1])));
    }
    totals[0] += Ints(zip64<false>(Words(upper_rows), Words(lower_rows))) * multiplier;
    totals[1] += Ints(zip64<true>(Words(upper_rows), Words(lower_rows))) * multiplier;
  }
};

}  // namespace

constinit const Kernels kI8mm = simd::make_table<I8mm>("i8mm");

}  // namespace larder::kernels::arm
