// Takes from the calling process, for good, all that a decoder does not need.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace larder::gateway::media {

// Afterwards it can only compute, allocate, read standard input, write standard output, and end.
// It dies with the thread of `parent` that started it, and by SIGXCPU after `cpu_seconds`. An
// allocation past `memory_bytes` fails, except under a sanitizer, which would not survive that.
// Throws if any of this cannot be arranged.
void confine(pid_t parent, std::uint64_t memory_bytes, std::uint64_t cpu_seconds);

}  // namespace larder::gateway::media
