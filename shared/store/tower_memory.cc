#include "shared/store/tower_memory.h"

#include <algorithm>

namespace larder::store {
namespace {

// As ZeroMQ holds it, as it is decoded, and as the encoder does.
constexpr std::size_t kInputCopies = 3;
constexpr std::size_t kLeastWaitingTokens = 4096;

}  // namespace

TowerMemory::TowerMemory(const families::Tower& tower, std::size_t threads)
    : tower_(tower), program_(tower), threads_(threads) {
  for (const families::DenseWeight& weight : tower.weights) {
    all_weight_bytes_ += bytes_of(weight);
    largest_read_bytes_ = std::max<std::size_t>(largest_read_bytes_, weight.stored.range.bytes);
  }
  for (const program::TowerPass& pass : program_.passes) {
    std::size_t bytes = 0;
    for (const families::WeightId id : pass.weights) bytes += bytes_of(tower.weights[id]);
    pass_weight_bytes_ = std::max(pass_weight_bytes_, bytes);
  }
}

std::size_t TowerMemory::bytes_of(const families::DenseWeight& weight) {
  const families::StoredMatrix& stored = weight.stored;
  if (weight.use == families::DenseUse::kNumbers)
    return kernels::ops::whole_lines(sizeof(float) * stored.rows * stored.columns);
  return kernels::ops::whole_lines(stored.range.bytes) +
         kernels::ops::whole_lines(stored.scales.bytes);
}

std::size_t TowerMemory::scratch_bytes(std::size_t tokens) const {
  std::size_t most = 0;
  for (const program::TowerPass& pass : program_.passes)
    most = std::max(most, program::Scratch(pass.program, program_.limits(tokens, threads_)).bytes);
  return most;
}

std::size_t TowerMemory::embedding_bytes(std::size_t tokens) const {
  return sizeof(float) * tokens * program_.width();
}

std::size_t TowerMemory::working_bytes(std::size_t tokens) const {
  const std::size_t rows = program_.passes.front().rows(tokens);
  const std::size_t row_input_bytes =
      program_.levels ? tower_.weights[program_.levels->table].rows() / program_.levels->levels
                      : std::size_t{3} * tower_.patching.side * tower_.patching.side;
  const std::size_t page_bytes = program_.slots.empty() ? 0 : program_.slots.front().page_bytes();
  return pass_weight_bytes_ + largest_read_bytes_ + scratch_bytes(tokens) +
         rows * (kInputCopies * row_input_bytes + sizeof(kernels::ops::Axes)) +
         sizeof(float) * program_.row_floats(tokens) +
         program_.pages(tokens) * (page_bytes + sizeof(std::byte*));
}

TowerNeeds::TowerNeeds(const families::Model& model, std::size_t threads) {
  for (const auto* tower : {&model.senses.vision, &model.senses.audio}) {
    if (!*tower) continue;
    const TowerMemory memory(**tower, threads);
    const std::size_t tokens = (*tower)->most_tokens;
    working_bytes = std::max<std::uint64_t>(
        working_bytes, memory.working_bytes(tokens) +
                           memory.embedding_bytes(tokens + std::max(tokens, kLeastWaitingTokens)));
    weight_bytes += memory.all_weight_bytes();
  }
}

}  // namespace larder::store
