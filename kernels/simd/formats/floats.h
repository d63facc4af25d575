// A float format widens one register's share of a 32-column step: `turn` says which of a lane's
// two products is wanted, and `lane` is the register's first of the 16. widen_run() takes
// consecutive numbers instead.
#pragma once

#include "kernels/simd/vector.h"

namespace larder::kernels::simd {

template <typename V>
struct F32 {
  static constexpr size_t kBytes = 4;

  LARDER_INLINE static auto widen(const std::byte* step, size_t turn, size_t lane) {
    return widen_run(step + (16 * turn + lane) * kBytes);
  }

  LARDER_INLINE static auto widen_run(const std::byte* numbers) { return Ops<V>::load(numbers); }
};

template <typename V>
struct F16 {
  static constexpr size_t kBytes = 2;

  LARDER_INLINE static auto widen(const std::byte* step, size_t turn, size_t lane) {
    return widen_run(step + (16 * turn + lane) * kBytes);
  }

  LARDER_INLINE static auto widen_run(const std::byte* numbers) { return V::load_f16(numbers); }
};

// Before its block's scale.
template <typename V>
struct F8 {
  static constexpr size_t kBytes = 1;

  LARDER_INLINE static auto widen(const std::byte* step, size_t turn, size_t lane) {
    return V::load_f8(step + 16 * turn + lane);
  }
};

// Each step starts with its own scale, a power of two.
template <typename V>
struct MXFP8 {
  static constexpr size_t kBytes = 1;
  static constexpr bool kScaleInStep = true;

  LARDER_INLINE static auto widen(const std::byte* step, size_t turn, size_t lane) {
    return F8<V>::widen(step + 1, turn, lane);
  }
};

template <typename V>
struct BF16 {
  static constexpr size_t kBytes = 2;

  LARDER_INLINE static auto widen(const std::byte* step, size_t turn, size_t lane) {
    const auto pairs = Ops<V>::template load<typename V::Words>(step + 2 * lane * kBytes);
    return Ops<V>::as_floats(turn == 0 ? pairs & 0xFFFF0000 : pairs << 16);
  }

  LARDER_INLINE static auto widen_run(const std::byte* numbers) {
    const auto halves = Ops<V>::template load<typename V::Halves>(numbers);
    return typename V::Floats(__builtin_convertvector(halves, typename V::Words) << 16);
  }
};

}  // namespace larder::kernels::simd
