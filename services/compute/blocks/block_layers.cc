#include "services/compute/blocks/block_layers.h"

#include <algorithm>

#include "kernels/reference/decode.h"
#include "services/compute/blocks/linear.h"
#include "services/compute/blocks/norm.h"

namespace larder::compute {

BlockLayers::BlockLayers(const families::Model& model, MixerWork& mixer_work,
                         ExpertWork& expert_work, float* logits)
    : model_(model),
      head_(model.block_head.value()),
      workspace_(mixer_work.workspace),
      rotations_(mixer_work.rotations),
      residual_(model, workspace_, workspace_.plan.logit_rows),
      logits_(logits),
      chunk_taps_(workspace_.plan.rows * workspace_.plan.tap_width),
      decode_taps_(workspace_.store.grant().decode_rows() * workspace_.plan.tap_width),
      joined_(workspace_.plan.stream),
      pair_(workspace_.plan.pair_biases) {
  for (std::uint32_t i = model.own_layers(); i < model.layers.size(); ++i) {
    const families::Layer& layer = model.layers[i];
    stages_.push_back(
        {layer,
         {std::get<families::CompressedAttention>(layer.mixer), mixer_work, head_.rows},
         {model, i, workspace_, expert_work}});
  }
}

void BlockLayers::tap(const Step& step, std::size_t layer, const Lanes& lanes) {
  const auto tapped = std::ranges::find(head_.tapped_layers, layer);
  if (tapped == head_.tapped_layers.end()) return;
  const Rows taps{(step.use == store::Use::kDecode ? decode_taps_ : chunk_taps_).data(),
                  step.rows.size(), workspace_.plan.tap_width};
  lanes.each_row([&](std::size_t row) {
    float* mean = taps[row] + (tapped - head_.tapped_layers.begin()) * model_.hidden;
    std::fill_n(mean, model_.hidden, 0.0F);
    for (std::size_t i = 0; i < lanes.count(); ++i)
      workspace_.cpu.kernels.add_scaled(mean, lanes.lane(row, i), 1.0F / lanes.count(),
                                        model_.hidden);
  });
  if (layer == head_.tapped_layers.back()) keep_keys(step, taps);
}

void BlockLayers::keep_keys(const Step& step, const Rows& taps) {
  const Rows joined{joined_.data(), taps.count, model_.hidden};
  project_from(workspace_, taps, head_.join, joined.data);
  workspace_.cpu.each_row(joined.count, joined.width, [&](std::size_t row) {
    normalise(workspace_, head_.join_norm, joined[row], joined.width, joined[row]);
  });
  workspace_.inputs.set(joined);
  for (Stage& stage : stages_) stage.attention.keep_keys(step);
}

// The rotations are shared with steps that have other positions.
Rows BlockLayers::predict(const Step& step) {
  const auto add_branch = [&](const families::Connection& junction, Block& block) {
    residual_.read(junction, 0, residual_.rows());
    block.run(step, residual_.branch());
    residual_.write(junction, step);
  };
  rotations_.forget();
  residual_.expand(step);
  for (Stage& stage : stages_) {
    add_branch(stage.layer.mixer_connection, stage.attention);
    add_branch(stage.layer.feed_forward_connection, stage.feed_forward);
  }
  rotations_.forget();
  residual_.read({head_.final_norm}, 0, residual_.rows());
  project(workspace_, {{model_.head, logits_}});
  return {logits_, step.rows.size(), model_.vocabulary};
}

void BlockLayers::follow_token(std::uint32_t token, std::span<float> logits) {
  const kernels::Matrix table = workspace_.store.dense(head_.pair_down);
  const Rows factors{pair_.data(), 1, table.columns};
  kernels::decode_row(table, token, {factors.data, factors.width});
  project_from(workspace_, factors, head_.pair_up, factors[1]);
  workspace_.cpu.kernels.add_scaled(logits.data(), factors[1], 1, logits.size());
}

}  // namespace larder::compute
