// The numbers of numpy's default_rng(seed), from which a model may derive constants that it does
// not store.
#pragma once

#include <cstdint>

namespace larder::families {

class NumpyRandom {
 public:
  explicit NumpyRandom(std::uint32_t seed);

  // As integers(0, end) gives it, for an `end` above 2^32.
  std::uint64_t below(std::uint64_t end);

 private:
  std::uint64_t next();

  __uint128_t state_ = 0;
  __uint128_t increment_ = 0;
};

}  // namespace larder::families
