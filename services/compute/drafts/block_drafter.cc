#include "services/compute/drafts/block_drafter.h"

#include <algorithm>

namespace larder::compute {
namespace {

constexpr double kPrior = 0.8;

Evidence block_evidence(std::size_t depth) {
  return {Evidence::kMatchKinds + std::min(depth, Evidence::kHeadKinds - 1), kPrior};
}

}  // namespace

BlockDrafter::BlockDrafter(BlockLayers& layers, const kernels::Kernels& kernels,
                           std::function<void()> check_in)
    : layers_(layers), kernels_(kernels), step_{.check_in = std::move(check_in)} {
  subjects_.reserve(layers.most_blocks());
  step_.rows.reserve(layers.most_blocks() * layers.description().rows);
}

void BlockDrafter::start(const Subject& subject) {
  const families::BlockHead& head = layers_.description();
  subjects_.push_back(&subject);
  for (std::uint32_t i = 0; i < head.rows; ++i) {
    step_.rows.push_back(
        {.token = i == 0 ? static_cast<std::uint32_t>(subject.tokens.back()) : head.filler,
         .position = static_cast<std::uint32_t>(subject.tokens.size() - 1 + i),
         .wants_logits = true,
         .earlier_rows = i,
         .state_before = subject.state});
  }
}

void BlockDrafter::draft(const Subject& subject, const Rows& logits, double price) {
  Forecast& forecast = *subject.forecast;
  forecast.clear();
  std::optional<wire::TokenId> token = subject.tokens.back();
  for (std::size_t depth = 0; depth < std::min(logits.count, subject.most_drafts) &&
                              forecast.next_chance(block_evidence(depth)) > price;
       ++depth) {
    const std::span scores(logits[depth], logits.width);
    layers_.follow_token(*token, scores);
    token = likeliest(kernels_, scores);
    if (!token) return;
    forecast.add(*token, block_evidence(depth));
  }
}

void BlockDrafter::propose(std::span<const Subject> subjects, double price) {
  subjects_.clear();
  step_.rows.clear();
  for (const Subject& subject : subjects) {
    if (subjects_.size() < layers_.most_blocks() && subject.state != nullptr &&
        subject.is_worth_drafting(block_evidence(0), price))
      start(subject);
  }
  if (subjects_.empty()) return;
  const Rows logits = layers_.predict(step_);
  const std::size_t rows = layers_.description().rows;
  for (std::size_t i = 0; i < subjects_.size(); ++i)
    draft(*subjects_[i], logits.part(i * rows, rows), price);
}

}  // namespace larder::compute
