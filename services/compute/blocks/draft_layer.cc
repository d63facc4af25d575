#include "services/compute/blocks/draft_layer.h"

#include "kernels/reference/decode.h"
#include "services/compute/blocks/linear.h"
#include "services/compute/blocks/norm.h"

namespace larder::compute {

DraftLayer::DraftLayer(const families::Model& model, MixerWork& work, std::unique_ptr<Block> mixer,
                       std::unique_ptr<Block> feed_forward, float* logits)
    : model_(model),
      head_(model.draft_head.value()),
      workspace_(work.workspace),
      rotations_(work.rotations),
      mixer_(std::move(mixer)),
      feed_forward_(std::move(feed_forward)),
      logits_(logits),
      hidden_(workspace_.plan.draft_stream),
      stream_(workspace_.plan.draft_stream),
      joined_(2 * workspace_.plan.draft_stream) {}

void DraftLayer::join(const Step& step) {
  const std::size_t width = model_.hidden;
  const Rows before = hidden(step.rows.size());
  const Rows joined{joined_.data(), before.count, 2 * width};
  const kernels::Matrix table = workspace_.store.dense(model_.embedding);
  workspace_.cpu.each_row(joined.count, joined.width, [&](std::size_t row) {
    kernels::decode_row(table, step.rows[row].token, {joined[row], width});
    normalise(workspace_, head_.embedding_norm, joined[row], width, joined[row]);
    normalise(workspace_, head_.hidden_norm, before[row], width, joined[row] + width);
  });
  workspace_.inputs.set(joined);
  project(workspace_, {{head_.join, stream_.data()}});
}

void DraftLayer::normalise_stream(const families::Norm& norm, std::size_t rows) {
  const Rows normed = hidden(rows), stream{stream_.data(), rows, normed.width};
  workspace_.cpu.each_row(rows, normed.width, [&](std::size_t row) {
    normalise(workspace_, norm, stream[row], normed.width, normed[row]);
  });
  workspace_.inputs.set(normed);
}

void DraftLayer::add_branch(const Step& step, const families::Norm& norm, Block& block) {
  const Rows result{joined_.data(), step.rows.size(), model_.hidden};
  normalise_stream(norm, result.count);
  block.run(step, result);
  workspace_.cpu.kernels.add_scaled(stream_.data(), result.data, 1, result.count * result.width);
}

// The rotations are shared with steps that have other positions.
void DraftLayer::fill(const Step& step) {
  join(step);
  rotations_.forget();
  add_branch(step, model_.layers.back().mixer_connection.norm, *mixer_);
  rotations_.forget();
}

Rows DraftLayer::predict(const Step& step) {
  fill(step);
  add_branch(step, model_.layers.back().feed_forward_connection.norm, *feed_forward_);
  normalise_stream(head_.final_norm, step.rows.size());
  project(workspace_, {{model_.head, logits_}});
  return {logits_, step.rows.size(), model_.vocabulary};
}

}  // namespace larder::compute
