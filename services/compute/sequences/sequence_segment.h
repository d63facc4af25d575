// Finding or making the sequence segment. The caller holds compute's lock.
#pragma once

#include <cstdint>

#include "shared/store/sequence_layout.h"

namespace larder::compute {

// The instance's, if it was computed with this identity and count of damage. If that has other
// sizes than the grant's, a new one gets as many of its latest pages and states as fit.
store::Segment open_sequences(const base::Instance& instance, const store::SequenceLayout& layout,
                              const store::ComputeGrant& grant, std::uint64_t identity,
                              std::uint32_t damage);

}  // namespace larder::compute
