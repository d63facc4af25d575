#include "services/compute/gpu/source.h"

#include <algorithm>

namespace larder::compute::gpu {
namespace {

template <typename Item>
std::size_t index_among(std::vector<Item>& items, const Item& item) {
  const std::size_t index = std::ranges::find(items, item) - items.begin();
  if (index == items.size()) items.push_back(item);
  return index;
}

}  // namespace

std::uint16_t Plan::add_kind(const cuda::Network& network) {
  for (const kernels::Matrix* matrix : {&network.gate, &network.up, &network.down}) {
    if (matrix->rows > 0) index_among(types, matrix->type);
  }
  return index_among(bundles, cuda::Bundle(network));
}

void Plan::add_layer(const cuda::Network& expert, std::size_t experts, std::size_t top_k) {
  const std::uint16_t kind = add_kind(expert);
  kinds.insert(kinds.end(), experts, kind);
  limits.allow(bundles[kind], tokens, tokens * top_k);
  landing_bytes = std::max(landing_bytes, cuda::landing_bytes(expert));
  if (experts > top_k) staged_bytes = std::max(staged_bytes, bundles[kind].bytes);
}

void Plan::add_layer_for_cpu(std::size_t experts) { kinds.resize(kinds.size() + experts); }

std::size_t Plan::add_dense(const cuda::Network& network) {
  dense_kinds.push_back(add_kind(network));
  dense.push_back(network);
  cuda::Runner::Limits own;
  own.allow(bundles[dense_kinds.back()], tokens, tokens);
  limits.input_floats = std::max(limits.input_floats, own.input_floats);
  limits.gated_floats = std::max(limits.gated_floats, own.gated_floats);
  limits.assignments = std::max(limits.assignments, kMostTogether * tokens);
  return dense.size() - 1;
}

}  // namespace larder::compute::gpu
