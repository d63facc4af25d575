// 256-bit registers. `Target` is private to the source file that uses them.
#pragma once

#include <immintrin.h>

#include "kernels/simd/vector.h"

namespace larder::kernels::x86 {

template <typename Target>
struct Ymm {
  using Floats = float __attribute__((vector_size(32)));
  using Words = std::uint32_t __attribute__((vector_size(32)));
  using Ints = std::int32_t __attribute__((vector_size(32)));
  using Bytes = std::uint8_t __attribute__((vector_size(32)));
  using Halves = std::uint16_t __attribute__((vector_size(16)));

  static constexpr std::size_t kLanes = 8;
  static constexpr std::size_t kRegisters = 16;
  static constexpr bool kSignedQuants = false;

  LARDER_INLINE static __m128i load_16(const std::byte* from) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  }

  LARDER_INLINE static __m128i upper(__m256i vector) { return _mm256_extracti128_si256(vector, 1); }

  LARDER_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  LARDER_INLINE static Floats load_f16(const std::byte* from) {
    return _mm256_cvtph_ps(load_16(from));
  }

  LARDER_INLINE static Floats load_f8(const std::byte* from) {
    return _mm256_cvtph_ps(__m128i(Halves(_mm_cvtepi8_epi16(_mm_loadu_si64(from))) << 7 & 0xBF80));
  }

  LARDER_INLINE static Floats widen_f16(Words words) {
    const auto low = __m256i(words & 0xFFFF);
    return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), upper(low)));
  }

  LARDER_INLINE static void store_bytes(Ints ints, std::int8_t* to) {
    const __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(__m256i(ints)), upper(__m256i(ints)));
    _mm_storeu_si64(to, _mm_packs_epi16(halves, halves));
  }

  LARDER_INLINE static Words load_rows(const std::byte* const* rows, std::size_t offset) {
    return Words(_mm256_inserti128_si256(_mm256_castsi128_si256(load_16(rows[0] + offset)),
                                         load_16(rows[4] + offset), 1));
  }

  template <bool kHigh>
  LARDER_INLINE static Words zip32(Words a, Words b) {
    return Words(kHigh ? _mm256_unpackhi_epi32(__m256i(a), __m256i(b))
                       : _mm256_unpacklo_epi32(__m256i(a), __m256i(b)));
  }

  template <bool kHigh>
  LARDER_INLINE static Words zip64(Words a, Words b) {
    return Words(kHigh ? _mm256_unpackhi_epi64(__m256i(a), __m256i(b))
                       : _mm256_unpacklo_epi64(__m256i(a), __m256i(b)));
  }

  LARDER_INLINE static Ints load_bytes(const std::byte* from) {
    return Ints(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
  }

  LARDER_INLINE static Words shuffle_bytes(Words bytes, Words order) {
    return Words(_mm256_shuffle_epi8(__m256i(bytes), __m256i(order)));
  }

  // A load that spreads, and a blend, are cheaper than vpinsrd.
  template <std::size_t kLane, typename Entry>
  LARDER_INLINE static Words insert(Words words, Entry entry) {
    const __m256i spread = sizeof entry == 4 ? _mm256_set1_epi32(entry) : _mm256_set1_epi64x(entry);
    return Words(_mm256_blend_epi32(__m256i(words), spread, (sizeof entry == 4 ? 1 : 3) << kLane));
  }

  LARDER_INLINE static Words negate_bytes(Words bytes, Words signs) {
    return Words(_mm256_sign_epi8(__m256i(bytes), __m256i(signs)));
  }

  // For dots.h, whose classes each use some of these.
  LARDER_INLINE static Words multiply_bytes(Words a, Words b) {
    return Words(_mm256_maddubs_epi16(__m256i(a), __m256i(b)));
  }

  LARDER_INLINE static Ints multiply_halves(Words a, Words b) {
    return Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
  }

  LARDER_INLINE static Ints add_byte_products(Ints total, Words a, Words b) {
    return Ints(_mm256_dpbusd_epi32(__m256i(total), __m256i(a), __m256i(b)));
  }

  LARDER_INLINE static Ints add_byte_products(Ints total, Words a, const std::byte* word) {
    return add_byte_products(total, a, simd::Ops<Ymm>::splat_word(word));
  }

  LARDER_INLINE static Ints add_half_products(Ints total, Words a, Words b) {
    return Ints(_mm256_dpwssd_epi32(__m256i(total), __m256i(a), __m256i(b)));
  }
};

}  // namespace larder::kernels::x86
