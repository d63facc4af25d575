// How the loader tells a client that a read has failed, and the words for that.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "shared/checkpoint/checkpoint.h"

namespace larder::store {

// It lies in the bookkeeping, as one atomic word.
struct ReadFailure {
  std::uint32_t serial = 0;  // of the request; they count from 1
  std::uint16_t file = 0;    // in the load plan
  // 0 if the file ended early, ESTALE if it has changed, EBADMSG if the bytes do not match their
  // checksum, and ETIMEDOUT if its drive hangs.
  std::uint16_t error_number = 0;
};

// `weight` names what was being read.
std::string read_error(const checkpoint::File& file, int error_number,
                       std::string_view weight = "a weight");
[[noreturn]] void fail_to_read(const checkpoint::File& file, int error_number,
                               std::string_view weight = "a weight");

}  // namespace larder::store
