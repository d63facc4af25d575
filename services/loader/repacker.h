// Copies an expert into its pool's spare slot, in the layout that the kernels want, and then moves
// it there. Its old slot becomes the spare. The expert can be used all the while, and a loader that
// dies half way loses only the copy. The expert cache owns it, and runs it on its thread, a little
// at each call.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/kernels.h"
#include "services/loader/expert_queue.h"
#include "shared/store/weight_store.h"

namespace larder::loader {

// How many experts a pool holds, beside any spare slot.
std::uint32_t capacity(const store::WeightStore& weights, std::size_t size_class);

class Repacker {
 public:
  Repacker(const store::WeightStore& weights, const kernels::Kernels& kernels);

  std::size_t waiting() const { return queue_.size(); }

  // Of its spares and its work, before the pools' slots are counted anew.
  void forget();

  // Takes one of a pool's free slots as its spare, if it lacks one and there is any.
  bool lacks_spare(std::size_t size_class) const;
  void take_spare(std::size_t size_class, std::vector<std::uint32_t>& free_slots);

  void note_whole(store::ExpertId expert);
  void note_routed(store::ExpertId expert);
  void note_evicted(store::ExpertId expert);

  // Copies one small piece, so that no miss waits long. Returns whether it can go on at once.
  bool advance();

  // An expert that was not repacked because its bytes are wrong.
  std::optional<store::ExpertId> take_damaged() { return std::exchange(damaged_, std::nullopt); }

 private:
  bool holds_all(std::size_t size_class) const;
  void enqueue(store::ExpertId expert);
  void end_part(store::ExpertId expert, std::uint32_t spare);
  void copy_some(store::ExpertId expert, std::uint32_t spare);

  const store::WeightStore& weights_;
  const kernels::Kernels& kernels_;
  std::vector<std::optional<std::uint32_t>> spares_;  // for each size class
  std::vector<std::uint8_t> uses_;                    // since each expert got its slot
  ExpertQueue queue_;                                 // the first is being copied
  std::size_t part_ = 0;
  std::size_t row_ = 0;
  std::uint64_t sum_ = 0;  // of the parts that have been copied
  std::optional<store::ExpertId> damaged_;
};

}  // namespace larder::loader
