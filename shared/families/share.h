// Which of a model's experts an expert worker holds.
#pragma once

#include "shared/families/model.h"

namespace larder::families {

struct HeldExperts {
  bool has(std::uint32_t expert) const { return expert >= begin && expert < end; }

  std::uint32_t begin = 0;
  std::uint32_t end = 0;
};

// None of a dense layer or a draft head, which stay with whoever runs the rest.
HeldExperts held_experts(const Model& whole, std::size_t layer, const base::Share& share);

// Those experts, numbered from 0 in each layer, and their biases. The layers keep their numbers.
Model cut_to_share(const Model& whole, const base::Share& share);

}  // namespace larder::families
