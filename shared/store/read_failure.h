// How the loader tells a client that a read has failed. It lies in the weight segment, as one
// atomic word.
#pragma once

#include <cstdint>

namespace larder::store {

struct ReadFailure {
  std::uint32_t serial = 0;        // of the request; they count from 1
  std::uint16_t file = 0;          // in the load plan
  std::uint16_t error_number = 0;  // 0 if the file ended early, and ESTALE if it has changed
};

}  // namespace larder::store
