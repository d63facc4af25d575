// Sparse attention's indexer: rates all the index keys for each row, and keeps the best. A choice
// stands until the next, for the chunk and for the decode step separately.
#pragma once

#include <cstdint>
#include <span>

#include "services/compute/blocks/key_source.h"
#include "services/compute/blocks/rope.h"

namespace larder::compute {

// The places of the highest ratings, as many as `chosen` holds, ascending. Ties go to the lower.
void choose_highest(std::span<const float> ratings, std::span<std::uint32_t> chosen);

class KeyChooser {
 public:
  KeyChooser(Workspace& workspace, const Rotations& rotations,
             std::span<Buffer<std::byte>> thread_pages);

  // While the workspace's inputs are the layer's.
  void weigh_heads(const families::Indexer& indexer);

  // The workspace's inputs are what its queries are made of. Its keys are stored, its heads weighed
  // and the rotations prepared.
  void choose(const Step& step, const families::Indexer& indexer);

  // The latest, for the step's rows from `first`.
  Choices choices(const Step& step, std::size_t first = 0);

 private:
  struct Job;

  // A row's choice, and then its shortlist.
  std::uint32_t* list_of(const Step& step, std::size_t row) {
    return (step.use == store::Use::kDecode ? in_decode_ : in_chunk_).data() + row * stride_;
  }

  void rate(const Job& job, std::size_t first, std::size_t count);
  void keep_to_shortlist(const Job& job, std::size_t row, std::span<float> ratings);
  void pick(const Job& job, std::size_t row, std::span<float> ratings);

  Workspace& workspace_;
  const Rotations& rotations_;
  std::span<Buffer<std::byte>> thread_pages_;
  std::size_t stride_;
  Buffer<float> queries_;  // after the heads' weights
  Buffer<float> ratings_;
  Buffer<std::uint32_t> in_chunk_;
  Buffer<std::uint32_t> in_decode_;
};

}  // namespace larder::compute
