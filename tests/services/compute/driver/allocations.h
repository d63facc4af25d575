// Counts the heap allocations of chosen threads: malloc and its relatives, and so operator new.
#pragma once

#include <cstdint>

namespace larder::test {

// From now on, and for the calling thread.
void watch_allocations();

// By all watched threads so far.
std::uint64_t allocations();

}  // namespace larder::test
