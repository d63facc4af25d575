// What compute takes for a tower, while it encodes spans. The budget and the encoder both ask this,
// so they cannot disagree.
#pragma once

#include "shared/families/model.h"
#include "shared/program/tower.h"

namespace larder::store {

// The tower must outlive it.
class TowerMemory {
 public:
  TowerMemory(const families::Tower& tower, std::size_t threads);

  const program::TowerProgram& program() const { return program_; }

  // Of one weight as it is placed, with any scales after its numbers.
  static std::size_t bytes_of(const families::DenseWeight& weight);
  std::size_t all_weight_bytes() const { return all_weight_bytes_; }
  std::size_t pass_weight_bytes() const { return pass_weight_bytes_; }  // the most
  std::size_t scratch_bytes(std::size_t tokens) const;

  // For a span of so many tokens: its embeddings, and all else that encoding it takes, where the
  // weights are read a pass at a time.
  std::size_t embedding_bytes(std::size_t tokens) const;
  std::size_t working_bytes(std::size_t tokens) const;

 private:
  const families::Tower& tower_;
  program::TowerProgram program_;
  std::size_t threads_;
  std::size_t all_weight_bytes_ = 0, pass_weight_bytes_ = 0, largest_read_bytes_ = 0;
};

// For all of a model's towers. Both are zero without any.
struct TowerNeeds {
  TowerNeeds(const families::Model& model, std::size_t threads);

  std::uint64_t working_bytes = 0;  // for the longest span, and the embeddings that wait beside it
  std::uint64_t weight_bytes = 0;   // beside that, to keep them between spans
};

}  // namespace larder::store
