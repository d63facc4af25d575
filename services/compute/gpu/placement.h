// Which experts are in VRAM, and where. They get there from RAM, hottest first, in the background.
// The VRAM tier owns it, on the fleet's thread.
#pragma once

#include "services/compute/gpu/fleet.h"

namespace larder::compute::gpu {

class Placement {
 public:
  // In one round, of which one is under way at a time. The first expert may be of any size.
  static constexpr std::size_t kMostPromotions = 16;
  static constexpr std::size_t kMostPromotedBytes = 128 << 20;
  // To take another's place, an expert must be this much hotter; 1/1024 is one recent use.
  static constexpr float kLeadFactor = 1.25F;
  static constexpr float kLeadMargin = 4.0F / 1024;

  struct Home {
    std::byte* place = nullptr;  // null if it has none
    std::uint16_t gpu = 0;
    bool arrived = false;
  };

  explicit Placement(Fleet& fleet);
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;
  ~Placement();

  // Its device may have failed since the last settle().
  const Home& home_of(ExpertId id) const { return homes_[id]; }

  // At any time: takes note of arrivals, and of devices that have failed.
  void settle();

  // Between batches: the same, and then starts a round. Returns whether one is under way.
  bool tend();

 private:
  struct Rated {
    float heat;
    ExpertId id;
  };

  void survey();
  bool promote(const Rated& candidate);
  Home find_room(std::size_t bytes);
  Home displace(const Rated& candidate);
  void evict(ExpertId id);

  Fleet& fleet_;
  Source& source_;
  std::vector<Home> homes_;
  std::vector<ExpertId> arriving_;
  std::vector<bool> was_on_;  // for each device
  std::vector<Rated> candidates_;
  std::vector<Rated> residents_;
  std::vector<bool> is_full_;  // for each kind, in this round
  unsigned rest_ = 0;          // calls until the next survey
};

}  // namespace larder::compute::gpu
