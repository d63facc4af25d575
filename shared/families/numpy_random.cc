#include "shared/families/numpy_random.h"

#include <array>
#include <bit>

namespace larder::families {
namespace {

constexpr __uint128_t join(std::uint64_t high, std::uint64_t low) {
  return __uint128_t{high} << 64 | low;
}

std::uint32_t fold(std::uint32_t word) { return word ^ word >> 16; }

// SeedSequence's hash, whose constant moves on with each use.
struct Hasher {
  std::uint32_t operator()(std::uint32_t word) {
    word ^= constant;
    constant *= step;
    return fold(word * constant);
  }

  std::uint32_t constant;
  std::uint32_t step;
};

std::array<std::uint64_t, 4> spread(std::uint32_t seed) {
  Hasher absorb{0x43B0D7E5, 0x931E8875};
  std::array<std::uint32_t, 4> pool{seed};
  for (std::uint32_t& word : pool) word = absorb(word);
  for (const std::uint32_t& source : pool) {
    for (std::uint32_t& target : pool) {
      if (&source != &target) target = fold(0xCA01F9DD * target - 0x4973F715 * absorb(source));
    }
  }
  Hasher emit{0x8B51F9DD, 0x58F38DED};
  std::array<std::uint64_t, 4> words{};
  for (std::size_t i = 0; i < 2 * words.size(); ++i)
    words[i / 2] |= std::uint64_t{emit(pool[i % pool.size()])} << i % 2 * 32;
  return words;
}

}  // namespace

NumpyRandom::NumpyRandom(std::uint32_t seed) {
  const std::array<std::uint64_t, 4> words = spread(seed);
  increment_ = join(words[2], words[3]) << 1 | 1;
  state_ = increment_ + join(words[0], words[1]);
  next();
}

// PCG64.
std::uint64_t NumpyRandom::next() {
  state_ = state_ * join(0x2360ED051FC65DA4, 0x4385DF649FCCF645) + increment_;
  return std::rotr(static_cast<std::uint64_t>(state_ >> 64 ^ state_),
                   static_cast<int>(state_ >> 122));
}

// Lemire's method.
std::uint64_t NumpyRandom::below(std::uint64_t end) {
  while (true) {
    const __uint128_t product = __uint128_t{next()} * end;
    if (static_cast<std::uint64_t>(product) >= -end % end)
      return static_cast<std::uint64_t>(product >> 64);
  }
}

}  // namespace larder::families
