#include "shared/base/hash.h"

#include <xxhash.h>
// It renames the functions to versions that choose the widest vectors, with the same results.
#if LARDER_HAS_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

namespace larder::base {

Hash& Hash::add_bytes(std::span<const std::byte> bytes) {
  value_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), value_);
  return *this;
}

}  // namespace larder::base
