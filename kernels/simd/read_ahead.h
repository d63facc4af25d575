// Prefetching for weights that are read a step of kStepBytes at a time. Each step asks for as many
// bytes as it uses, spread over its work.
//
// Intel's cores get a sixth more from RAM when four pages are read at once. AMD's get far less, and
// twice as much when lines are fetched in order and only as far as the L2 cache.
#pragma once

#include "kernels/simd/vector.h"

namespace larder::kernels::simd {

template <typename V, size_t kStepBytes>
struct ReadAhead {
  static constexpr size_t kPageBytes = 4096;
  static constexpr size_t kPieces = 4;
  static constexpr size_t kPieceBytes = kStepBytes / kPieces;

  LARDER_INLINE static bool is_intel() {
#ifdef __x86_64__
    return __builtin_cpu_is("intel");
#else
    return false;
#endif
  }

  LARDER_INLINE static ReadAhead in_line(const std::byte* step, size_t distance) {
    const std::byte* start = step + distance;
    asm("" : "+r"(start));  // or g++ keeps an address for every line, and spills them
    return {start, is_intel() ? kPieceBytes : 0};
  }

  // On Intel, the steps of one window fetch the four quarters of the next.
  LARDER_INLINE static ReadAhead fastest(const std::byte* step, size_t distance = 2 * kPageBytes) {
    if (!is_intel()) return in_line(step, distance);
    constexpr size_t kSteps = kPieces * kPageBytes / kStepBytes + 1;
    const size_t done = reinterpret_cast<std::uintptr_t>(step) / kStepBytes % kSteps;
    return {step + (kSteps - done) * kStepBytes + done * kPieceBytes, kSteps * kPieceBytes};
  }

  // For one of kParts parts of the step: its lines from share first / whole to end / whole.
  template <size_t kParts>
  LARDER_INLINE void fetch(size_t part, size_t first, size_t end, size_t whole) const {
    if (stride == 0) {
      constexpr size_t kLines = (kStepBytes / kParts + 63) / 64;
      const size_t end_line = kLines * end / whole;
      LARDER_UNROLL
      for (size_t line = kLines * first / whole; line < end_line; ++line) {
        __builtin_prefetch(start + part * (kStepBytes / kParts) + line * 64, 0, 2);
      }
      return;
    }
    constexpr size_t kOwn = kPieces / kParts;
    constexpr size_t kLines = kOwn * ((kPieceBytes + 63) / 64);
    const size_t end_line = kLines * end / whole;
    LARDER_UNROLL
    for (size_t line = kLines * first / whole; line < end_line; ++line) {
      __builtin_prefetch(start + (part * kOwn + line % kOwn) * stride + line / kOwn * 64);
    }
  }

  const std::byte* start;
  size_t stride;  // between the pieces; zero where there is one
};

// A tile's tokens are too many streams for the hardware to follow, and long rows of them overflow
// the L2 cache. The work on each column of a token's Int8Block fetches its share of a later one.
template <typename Input>
LARDER_INLINE void fetch_later_input(const void* block, size_t column) {
  constexpr size_t kDistance = sizeof(Input) < 128 ? 128 : sizeof(Input);
  if (column % 32 == 0 && 2 * column < sizeof(Input))
    __builtin_prefetch(static_cast<const std::byte*>(block) + kDistance + 2 * column, 0, 2);
}

}  // namespace larder::kernels::simd
