// 512-bit registers. `Target` is private to the source file that uses them.
#pragma once

#include <immintrin.h>

#include "kernels/simd/vector.h"

namespace larder::kernels::x86 {

template <typename Target>
struct Zmm {
  using Floats = float __attribute__((vector_size(64)));
  using Words = std::uint32_t __attribute__((vector_size(64)));
  using Ints = std::int32_t __attribute__((vector_size(64)));
  using Bytes = std::uint8_t __attribute__((vector_size(64)));
  using Halves = std::uint16_t __attribute__((vector_size(32)));

  static constexpr std::size_t kLanes = 16;
  static constexpr std::size_t kRegisters = 32;
  static constexpr bool kSignedQuants = false;

  LARDER_INLINE static __m128i load_16(const std::byte* from) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  }

  LARDER_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  LARDER_INLINE static Floats load_f16(const std::byte* from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  }

  LARDER_INLINE static Floats load_f8(const std::byte* from) {
    return _mm512_cvtph_ps(__m256i(Halves(_mm256_cvtepi8_epi16(load_16(from))) << 7 & 0xBF80));
  }

  LARDER_INLINE static Floats widen_f16(Words words) {
    return _mm512_cvtph_ps(__m256i(__builtin_convertvector(words, Halves)));
  }

  LARDER_INLINE static void store_bytes(Ints ints, std::int8_t* to) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtsepi32_epi8(__m512i(ints)));
  }

  LARDER_INLINE static Words load_rows(const std::byte* const* rows, std::size_t offset) {
    __m512i all = _mm512_castsi128_si512(load_16(rows[0] + offset));
    all = _mm512_inserti32x4(all, load_16(rows[4] + offset), 1);
    all = _mm512_inserti32x4(all, load_16(rows[8] + offset), 2);
    return Words(_mm512_inserti32x4(all, load_16(rows[12] + offset), 3));
  }

  template <bool kHigh>
  LARDER_INLINE static Words zip32(Words a, Words b) {
    return Words(kHigh ? _mm512_unpackhi_epi32(__m512i(a), __m512i(b))
                       : _mm512_unpacklo_epi32(__m512i(a), __m512i(b)));
  }

  template <bool kHigh>
  LARDER_INLINE static Words zip64(Words a, Words b) {
    return Words(kHigh ? _mm512_unpackhi_epi64(__m512i(a), __m512i(b))
                       : _mm512_unpacklo_epi64(__m512i(a), __m512i(b)));
  }

  LARDER_INLINE static Ints load_bytes(const std::byte* from) {
    return Ints(_mm512_cvtepi8_epi32(load_16(from)));
  }

  LARDER_INLINE static Words shuffle_bytes(Words bytes, Words order) {
    return Words(_mm512_shuffle_epi8(__m512i(bytes), __m512i(order)));
  }

  template <std::size_t kLane, typename Entry>
  LARDER_INLINE static Words insert(Words words, Entry entry) {
    return Words(sizeof entry == 4 ? _mm512_mask_set1_epi32(__m512i(words), 1 << kLane, entry)
                                   : _mm512_mask_set1_epi64(__m512i(words), 1 << kLane / 2, entry));
  }

  // A permutation reaches 64 entries. Past 512, loading each entry on its own is faster.
  template <std::size_t kEntries>
    requires(kEntries <= 512)
  LARDER_INLINE static Words look_up_halves(const std::uint16_t (&table)[kEntries], Words indices) {
    const auto pieces = __m512i(indices & 0xFFC0FFC0);
    auto found = __m512i(indices);
    LARDER_UNROLL
    for (std::size_t first = 0; first < kEntries; first += 64) {
      const auto here = _mm512_cmpeq_epi16_mask(pieces, _mm512_set1_epi16(first));
      found = _mm512_mask2_permutex2var_epi16(_mm512_loadu_si512(table + first), found, here,
                                              _mm512_loadu_si512(table + first + 32));
    }
    return Words(found);
  }

  // For dots.h, whose classes each use some of these.
  LARDER_INLINE static Words multiply_bytes(Words a, Words b) {
    return Words(_mm512_maddubs_epi16(__m512i(a), __m512i(b)));
  }

  LARDER_INLINE static Ints multiply_halves(Words a, Words b) {
    return Ints(_mm512_madd_epi16(__m512i(a), __m512i(b)));
  }

  LARDER_INLINE static Ints add_byte_products(Ints total, Words a, Words b) {
    return Ints(_mm512_dpbusd_epi32(__m512i(total), __m512i(a), __m512i(b)));
  }

  // With one word for every lane. g++ would spend an instruction on spreading it.
  LARDER_INLINE static Ints add_byte_products(Ints total, Words a, const std::byte* word) {
#ifdef __AVX512VNNI__
    asm("vpdpbusd %2%{1to16%}, %1, %0"
        : "+v"(total)
        : "v"(a), "m"(*reinterpret_cast<const std::byte(*)[4]>(word)));
    return total;
#else  // emulated
    return add_byte_products(total, a, simd::Ops<Zmm>::splat_word(word));
#endif
  }

  LARDER_INLINE static Ints add_half_products(Ints total, Words a, Words b) {
    return Ints(_mm512_dpwssd_epi32(__m512i(total), __m512i(a), __m512i(b)));
  }
};

}  // namespace larder::kernels::x86
