// How a page of the KV cache is laid out.
#pragma once

#include <cstddef>
#include <cstdint>

namespace larder::kernels {

inline constexpr std::size_t kPageKeys = 16;
inline constexpr std::size_t kSpanKeys = 256;

enum class CacheType : std::uint8_t { kF32, kF16, kQ8_0 };

// In kQ8_0 a number is a signed byte times the float scale of its 32 channels.
inline constexpr std::size_t kScaledChannels = 32;

// One KV head's part of a page: keys as [key_width][16], so that a vector holds one channel of
// many keys; then values as [16][value_width rounded up to 16]; then any scales, in the same
// two orders.
struct HeadLayout {
  CacheType type = CacheType::kF16;
  std::size_t key_width = 0;
  std::size_t value_width = 0;
  std::size_t positions = kPageKeys;  // it may be fewer where there are no keys
};

}  // namespace larder::kernels
