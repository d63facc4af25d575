// NEON with the dot-product instructions. `Target` is private to the source file that uses it.
#pragma once

#include <arm_neon.h>

#include "kernels/simd/vector.h"

namespace larder::kernels::arm {

template <typename Target>
struct Neon {
  using Floats = float __attribute__((vector_size(16)));
  using Words = std::uint32_t __attribute__((vector_size(16)));
  using Ints = std::int32_t __attribute__((vector_size(16)));
  using Bytes = std::uint8_t __attribute__((vector_size(16)));
  using Halves = std::uint16_t __attribute__((vector_size(8)));

  static constexpr std::size_t kLanes = 4;
  static constexpr std::size_t kRegisters = 32;
  static constexpr int kLargestQuant = 127;
  static constexpr bool kSignedQuants = true;

  template <typename Vector>
  LARDER_INLINE static Vector load_as(const std::byte* from) {
    Vector vector;
    __builtin_memcpy(&vector, from, sizeof vector);
    return vector;
  }

  LARDER_INLINE static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

  LARDER_INLINE static Floats load_f16(const std::byte* from) {
    return vcvt_f32_f16(load_as<float16x4_t>(from));
  }

  LARDER_INLINE static Floats load_f8(const std::byte* from) {
    const int16x4_t halves = vget_low_s16(vmovl_s8(vcreate_s8(load_as<std::uint32_t>(from))));
    return vcvt_f32_f16(vreinterpret_f16_u16(vreinterpret_u16_s16(halves) << 7 & 0xBF80));
  }

  LARDER_INLINE static Floats widen_f16(Words words) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(words)));
  }

  LARDER_INLINE static Ints load_bytes(const std::byte* from) {
    return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load_as<std::uint32_t>(from)))));
  }

  LARDER_INLINE static void store_bytes(Ints ints, std::int8_t* to) {
    const int16x4_t halves = vqmovn_s32(ints);
    const int8x8_t bytes = vqmovn_s16(vcombine_s16(halves, halves));
    __builtin_memcpy(to, &bytes, kLanes);
  }

  LARDER_INLINE static Words load_rows(const std::byte* const* rows, std::size_t offset) {
    return load_as<Words>(rows[0] + offset);
  }

  template <bool kHigh>
  LARDER_INLINE static Words zip32(Words a, Words b) {
    return kHigh ? vzip2q_u32(a, b) : vzip1q_u32(a, b);
  }

  template <bool kHigh>
  LARDER_INLINE static Words zip64(Words a, Words b) {
    return Words(kHigh ? vzip2q_u64(uint64x2_t(a), uint64x2_t(b))
                       : vzip1q_u64(uint64x2_t(a), uint64x2_t(b)));
  }

  LARDER_INLINE static Words shuffle_bytes(Words bytes, Words order) {
    return Words(vqtbl1q_u8(uint8x16_t(bytes), uint8x16_t(order)));
  }

  template <std::size_t kLane>
  LARDER_INLINE static Words insert(Words words, std::uint32_t entry) {
    return vsetq_lane_u32(entry, words, kLane);
  }

  template <std::size_t kLane>
  LARDER_INLINE static Words insert(Words words, std::uint64_t entry) {
    return Words(vsetq_lane_u64(entry, uint64x2_t(words), kLane / 2));
  }

  LARDER_INLINE static Ints pair_dot(Ints total, Words a, Words b) {
    const auto left = int16x8_t(a);
    const auto right = int16x8_t(b);
    return total + vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)),
                              vmull_high_s16(left, right));
  }

  template <int kLargest>
  LARDER_INLINE static Ints multiplier(Ints sub_scale) {
    return sub_scale;
  }

  template <int kLargest, std::size_t kWords>
  LARDER_INLINE static Ints group_dot(Ints total, const Words (&words)[kWords],
                                      const std::byte* quants, Ints multiplier) {
    int32x4_t sums{};
    LARDER_UNROLL
    for (std::size_t i = 0; i < kWords; i += 4) {
      const auto sixteen = load_as<int8x16_t>(quants + 4 * i);
      sums = vdotq_laneq_s32(sums, int8x16_t(words[i]), sixteen, 0);
      sums = vdotq_laneq_s32(sums, int8x16_t(words[i + 1]), sixteen, 1);
      sums = vdotq_laneq_s32(sums, int8x16_t(words[i + 2]), sixteen, 2);
      sums = vdotq_laneq_s32(sums, int8x16_t(words[i + 3]), sixteen, 3);
    }
    return total + Ints(sums) * multiplier;
  }
};

}  // namespace larder::kernels::arm
