// A tower's weights, which compute reads itself when a span needs them. They stay if there is room
// for all, and otherwise each pass's take the place of the last one's. Only compute's main thread
// uses it.
#pragma once

#include "services/compute/runtime/buffer.h"
#include "shared/store/tower_memory.h"

namespace larder::compute {

class TowerWeights {
 public:
  // All three must outlive it. It reads nothing yet.
  TowerWeights(const families::Tower& tower, const store::TowerMemory& memory,
               const kernels::Kernels& kernels, bool stay);

  // A hash of each weight's format and of a sample of its bytes, which the first call reads. This
  // and load() throw an Error that names the file.
  std::uint64_t identity();

  // Those that `ids` names are then valid, at least until the next call.
  std::span<const kernels::Matrix> load(std::span<const families::WeightId> ids);
  // Frees those that do not stay.
  void end_span();

 private:
  template <typename Take>
  void read(std::span<const families::WeightId> ids, std::uint64_t most_bytes, Take take) const;
  kernels::Matrix place(const families::DenseWeight& weight, std::string_view bytes,
                        std::byte* into) const;

  const families::Tower& tower_;
  const kernels::Kernels& kernels_;
  bool stay_;
  std::size_t room_bytes_, used_bytes_ = 0;
  Buffer<std::byte> room_;
  std::vector<kernels::Matrix> matrices_;  // without data where it is not in the room
  std::vector<std::uint64_t> samples_;     // their hashes
};

}  // namespace larder::compute
