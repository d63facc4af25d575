// The experts in one GPU's memory, of its own layers. Residents get there from RAM, hottest first,
// in the background. Others are staged for a prompt, and most leave once they have run. An
// integrated GPU reads both kinds in place, and they stay pinned in RAM instead. Compute's main
// thread uses it.
#pragma once

#include "kernels/gpu/stream.h"
#include "kernels/gpu/uploader.h"
#include "services/compute/gpu/room.h"
#include "services/compute/runtime/resources.h"
#include "shared/program/gpu_placement.h"

namespace larder::compute {

class VramExperts {
 public:
  using Id = store::ExpertId;
  using Weights = std::array<Address, 3>;

  // In one round, of which one is under way at a time. The first expert may be of any size.
  static constexpr std::size_t kMostPromotions = 64;
  static constexpr std::size_t kMostPromotedBytes = 128 << 20;
  // To take another's place, an expert must be this much hotter; 1/1024 is one recent use.
  static constexpr float kLeadFactor = 1.25F;
  static constexpr float kLeadMargin = 4.0F / 1024;

  struct Parts {
    Resources& resources;
    gpu::Device& device;
    gpu::Stream& stream;
    gpu::Uploader& uploader;
    Room& room;
    Claim claim;
  };

  // It has the layers whose home is `device`.
  VramExperts(Parts parts, const program::GpuPlacement& placement, std::size_t device);
  // `table` is cleared, and has the Weights of each of the model's experts.
  void start(Address table);
  // Gives up every claim on the weight segment. Afterwards it is only good for destroying.
  void withdraw();

  bool reads_in_place() const { return reads_in_place_; }
  std::size_t residents() const { return residents_; }
  std::uint64_t promotions() const { return promotions_; }
  std::size_t residents_of(std::uint32_t layer) const { return layer_residents_[layer]; }
  bool is_resident(Id id) const { return homes_[id].state == kResident; }
  bool is_staged(Id id) const { return homes_[id].state == kStaged; }
  const Weights& weights_of(Id id) const { return homes_[id].weights; }
  Id first_of(std::uint32_t layer) const { return segment_.experts().first_of_layer(layer); }
  // For a decode step, with any changes queued.
  Address table_of(std::uint32_t layer);

  // At any time: unpins what has been copied.
  void settle();
  // Between steps: takes in the last round, and starts another. Returns whether one is under way.
  // While there are prompts it displaces nothing, and once they stream it leaves them the bus.
  bool tend(bool has_prompts);
  void reserve(std::size_t bytes) {
    reserved_bytes_ = std::max(reserved_bytes_, bytes + staged_bytes_);
  }

  // Between steps, or for a layer that nothing queued uses.
  bool may_evict(Id id) const { return is_resident(id) && homes_[id].layer != busy_layer_; }
  void evict(Id id);
  void evict_those_in_place();
  void set_busy_layer(std::optional<std::uint32_t> layer) { busy_layer_ = layer; }

  // False if it is not in RAM, or there is no room. It may be used once has_arrived().
  bool stage(Id id);
  // As far as those that are in RAM go, and a quarter of the room.
  void stage_ahead(std::uint32_t layer, std::span<const std::uint32_t> experts);
  bool has_arrived(Id id) const { return parts_.uploader.has_passed(homes_[id].ticket); }
  // Nothing queued may use it. It becomes a resident if prompts do not need its room. One that is
  // still arriving stays staged, until there are no prompts.
  void unstage(Id id);
  // Nothing may be queued. Each of those keeps a slot from the loader.
  void unstage_those_in_place();
  // Unstages the layer's others. `experts` are ascending.
  void keep_staged(std::uint32_t layer, std::span<const std::uint32_t> experts);

 private:
  enum State : std::uint8_t { kAbsent, kArriving, kResident, kStaged };
  enum class Promotion { kMade, kNotYet, kNoRoom };

  struct Home {
    Weights weights{};
    Address place = 0;  // zero if all its matrices are read in place
    gpu::Uploader::Ticket ticket = 0;
    std::uint32_t layer = 0;
    State state = kAbsent;
    bool is_own = false, is_held = false;
    bool has_crossed = false;  // since there last were no prompts
  };
  struct Rated {
    float heat;
    Id id;
  };

  std::size_t bytes_of(Id id) const { return placement_.expert_homes[homes_[id].layer].bytes; }
  kernels::Matrix part(Id id, std::size_t index) const;
  std::optional<Weights> in_place(Id id) const;
  void upload(Id id, Address place);
  void release(Id id);
  void admit(Id id);
  void survey();
  bool displace(const Rated& candidate, bool is_in_place);
  Promotion promote(const Rated& candidate, bool has_prompts);
  void start_round(bool has_prompts);

  Parts parts_;
  const program::GpuPlacement& placement_;
  store::Client& store_;
  const store::WeightStore& segment_;
  std::vector<Home> homes_;
  Address table_ = 0;
  std::vector<Id> changed_;  // since the table was written
  std::vector<Id> arriving_, copying_;
  std::vector<Rated> candidates_, rated_residents_;
  std::vector<std::size_t> layer_residents_;
  std::vector<std::size_t> pins_left_;  // for each size class: how many more may stay in place
  std::optional<std::uint32_t> busy_layer_;
  std::size_t residents_ = 0, spare_bytes_ = 0, staged_bytes_ = 0, reserved_bytes_ = 0;
  std::uint64_t promotions_ = 0;
  bool reads_in_place_ = false, had_prompts_ = false;
  unsigned rest_ = 0;  // calls until the next survey
};

}  // namespace larder::compute
