// The known-answer check, which a table of CPU kernels must pass before compute uses it.
#pragma once

#include <cstdint>

#include "kernels/kernels.h"

namespace larder::kernels {

// A hash of what every function in the table gives on fixed inputs. It takes a few milliseconds.
std::uint64_t answers_digest(const Kernels& kernels);

// The reference's. It changes with the numerics version, and when a type is added.
inline constexpr std::uint64_t kKnownDigest = 0xC618872F372F3E7B;

}  // namespace larder::kernels
