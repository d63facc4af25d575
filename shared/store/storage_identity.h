// What decides the bytes of the weight segment, beside the checkpoint's own.
#pragma once

#include <cstdint>

#include "shared/store/expert_table.h"

namespace larder::store {

// A hash of the ranges that are read, the slots' places, and what repacking and each conversion
// make of a sample. So code that stores other bytes gets another identity with no version to raise,
// and no setting but `dense-type`, `speculation` and `share` changes it.
std::uint64_t storage_identity(const families::LoadPlan& plan, const ExpertTable& experts);

}  // namespace larder::store
