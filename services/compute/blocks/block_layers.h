// The layers of a head that drafts a block of tokens at once. They have a residual stream of their
// own, so nothing that they compute can reach the model's logits.
#pragma once

#include <deque>
#include <span>

#include "services/compute/blocks/feed_forward.h"
#include "services/compute/blocks/pooled_attention.h"
#include "services/compute/blocks/residual.h"

namespace larder::compute {

class BlockLayers {
 public:
  // `logits` has the plan's logit_rows.
  BlockLayers(const families::Model& model, MixerWork& mixer_work, ExpertWork& expert_work,
              float* logits);

  const families::BlockHead& description() const { return head_; }
  std::size_t most_blocks() const { return workspace_.plan.logit_rows / head_.rows; }

  // With the stream as it enters each of the model's layers. After the last one that the head
  // reads, the step's states have the head's keys. It may change the workspace's inputs.
  void tap(const Step& step, std::size_t layer, const Lanes& lanes);

  // For a step of whole blocks, which leaves no state.
  Rows predict(const Step& step);

  // Completes a row of those logits, once the token before it has been drafted.
  void follow_token(std::uint32_t token, std::span<float> logits);

 private:
  struct Stage {
    const families::Layer& layer;
    PooledAttention attention;
    FeedForward feed_forward;
  };

  void keep_keys(const Step& step, const Rows& taps);

  const families::Model& model_;
  const families::BlockHead& head_;
  Workspace& workspace_;
  Rotations& rotations_;
  std::deque<Stage> stages_;
  Residual residual_;
  float* logits_;
  Buffer<float> chunk_taps_, decode_taps_;
  Buffer<float> joined_;
  Buffer<float> pair_;  // a token's factors, and then its biases
};

}  // namespace larder::compute
