// Divides `memory` between the loaded models, and chooses those to unload. It is plain arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "services/cli/steward/needs.h"

namespace larder::cli {

inline constexpr std::size_t kMostLoadedModels = 32;

// A busy model has open requests, and a stale one has had none for long.
enum class Use : std::uint8_t { kBusy, kRecent, kStale };

struct Claimant {
  Needs needs;
  Use use = Use::kBusy;
};

// Both functions take the claimants by precedence: the busy ones as they became so, and then the
// others, the last used first.

// Each gets its least, all of which must fit. Then a busy model caches all its experts, if it can.
// The rest is shared evenly, so two models that take turns each keep theirs.
std::vector<std::uint64_t> divide_memory(std::uint64_t total_bytes,
                                         std::span<const Claimant> claimants);

// The indices of those that must go, or that crowd out the busy ones' experts, the last first.
// `newcomer_bytes` is the least of a model that is still to load, or zero.
std::vector<std::size_t> choose_unloaded(std::uint64_t total_bytes,
                                         std::span<const Claimant> claimants,
                                         std::uint64_t newcomer_bytes);

// Whether a share is so near its target that a swap is not worth it.
bool is_near_enough(std::uint64_t total_bytes, const Needs& needs, std::uint64_t share_bytes,
                    std::uint64_t target_bytes);

}  // namespace larder::cli
