// A single-producer, single-consumer ring that carries each layer's routed experts from one client
// to the loader's eviction policy, without a message. It lies in the bookkeeping, and all zeros
// is empty. One thread of the client pushes, and one of the loader pops.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "shared/store/expert_table.h"

namespace larder::store {

class RoutingRing {
 public:
  // In place of a layer: the record's experts have moved to VRAM.
  static constexpr std::uint32_t kMovedToVram = UINT32_MAX;

  // Drops the record if the ring is full: the policy learns less, and no result changes.
  void push(std::uint32_t layer, std::span<const ExpertId> routed) {
    std::uint64_t at = written_;
    if (at + 2 + routed.size() > read_ + kWords) return;
    words_[at++ % kWords] = layer;
    words_[at++ % kWords] = routed.size();
    for (const ExpertId id : routed) words_[at++ % kWords] = id;
    written_ = at;
  }

  // Returns the oldest record's layer, and puts its experts in `routed`.
  std::optional<std::uint32_t> pop(std::vector<ExpertId>& routed) {
    std::uint64_t at = read_;
    if (at == written_) return std::nullopt;
    const std::uint32_t layer = words_[at++ % kWords];
    routed.resize(words_[at++ % kWords]);
    for (ExpertId& id : routed) id = words_[at++ % kWords];
    read_ = at;
    return layer;
  }

 private:
  static constexpr std::size_t kWords = 1 << 16;

  alignas(64) std::atomic<std::uint64_t> written_;
  alignas(64) std::atomic<std::uint64_t> read_;
  std::array<std::uint32_t, kWords> words_;
};

}  // namespace larder::store
