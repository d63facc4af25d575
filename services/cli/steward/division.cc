#include "services/cli/steward/division.h"

#include <algorithm>
#include <cassert>

namespace larder::cli {
namespace {

// Of `memory`: what stale models may not keep from the expert caches of the others.
constexpr double kLeastCacheShare = 0.25;
constexpr double kNegligibleShare = 1.0 / 32;

std::uint64_t sum_of(std::span<const Claimant> claimants, std::uint64_t Needs::* level) {
  std::uint64_t bytes = 0;
  for (const Claimant& claimant : claimants) bytes += claimant.needs.*level;
  return bytes;
}

}  // namespace

std::vector<std::uint64_t> divide_memory(std::uint64_t total_bytes,
                                         std::span<const Claimant> claimants) {
  assert(sum_of(claimants, &Needs::least) <= total_bytes);
  std::uint64_t left = total_bytes - sum_of(claimants, &Needs::least);
  std::vector<std::uint64_t> shares;
  for (const auto& [needs, use] : claimants) {
    const bool is_whole = use == Use::kBusy && needs.whole - needs.least <= left;
    shares.push_back(is_whole ? needs.whole : needs.least);
    left -= shares.back() - needs.least;
  }
  // What the modest ones do not take goes to the others.
  const auto share_evenly = [&](bool of_stale, std::uint64_t Needs::* level) {
    std::vector<std::pair<std::uint64_t, std::size_t>> lacks;
    for (std::size_t i = 0; i < claimants.size(); ++i) {
      if ((claimants[i].use == Use::kStale) == of_stale)
        lacks.emplace_back(claimants[i].needs.*level - shares[i], i);
    }
    std::ranges::sort(lacks);
    for (std::size_t rest = lacks.size(); const auto& [lack, i] : lacks) {
      const std::uint64_t given = std::min(lack, left / rest--);
      shares[i] += given;
      left -= given;
    }
  };
  for (std::uint64_t Needs::* level : {&Needs::whole, &Needs::wanted}) {
    share_evenly(/*of_stale=*/false, level);
    share_evenly(/*of_stale=*/true, level);
  }
  return shares;
}

std::vector<std::size_t> choose_unloaded(std::uint64_t total_bytes,
                                         std::span<const Claimant> claimants,
                                         std::uint64_t newcomer_bytes) {
  assert(newcomer_bytes <= total_bytes);
  const bool is_contested =
      (newcomer_bytes > 0 || std::ranges::count(claimants, Use::kBusy, &Claimant::use) > 0) &&
      sum_of(claimants, &Needs::whole) + newcomer_bytes > total_bytes;
  std::uint64_t taken = newcomer_bytes;
  std::size_t count = newcomer_bytes > 0 ? 1 : 0;
  std::vector<std::size_t> unloaded;
  for (std::size_t i = 0; i < claimants.size(); ++i) {
    const auto& [needs, use] = claimants[i];
    const std::uint64_t room =
        use == Use::kStale && is_contested
            ? static_cast<std::uint64_t>((1 - kLeastCacheShare) * total_bytes)
            : total_bytes;
    if (taken + needs.least > room || count == kMostLoadedModels) {
      unloaded.push_back(i);
    } else {
      taken += needs.least;
      ++count;
    }
  }
  std::ranges::reverse(unloaded);
  return unloaded;
}

bool is_near_enough(std::uint64_t total_bytes, const Needs& needs, std::uint64_t share_bytes,
                    std::uint64_t target_bytes) {
  return share_bytes >= (target_bytes >= needs.whole ? needs.whole : needs.least) &&
         share_bytes + kNegligibleShare * total_bytes >= target_bytes;
}

}  // namespace larder::cli
