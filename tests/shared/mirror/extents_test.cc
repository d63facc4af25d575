#include "shared/mirror/extents.h"

#include <gtest/gtest.h>

#include <bitset>
#include <random>

namespace larder::mirror {
namespace {

constexpr std::size_t kBytes = 64;
using Bits = std::bitset<kBytes + 8>;

Bits bits_of(Extent extent) {
  Bits bits;
  for (std::size_t at = extent.begin; at < extent.end; ++at) bits.set(at);
  return bits;
}

Extent draw(std::mt19937& random) {
  const std::uint64_t begin = random() % kBytes;
  return {begin, begin + 1 + random() % 8};
}

TEST(Extents, AgreeWithASetOfBytes) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    Extents ours, theirs;
    Bits expected, cut;
    for (unsigned i = 0; i < seed % 16; ++i) {
      const Extent one = draw(random), other = draw(random);
      ours.add(one);
      theirs.add(other);
      expected |= bits_of(one);
      cut |= bits_of(other);
    }
    const Extent probe = draw(random);
    EXPECT_EQ(ours.holds(probe), (bits_of(probe) & ~expected).none()) << seed;
    EXPECT_EQ(ours.bytes(), expected.count()) << seed;
    Bits rest;
    for (const Extent& extent : ours.without(theirs).list()) rest |= bits_of(extent);
    EXPECT_EQ(rest, expected & ~cut) << seed;
  }
}

}  // namespace
}  // namespace larder::mirror
