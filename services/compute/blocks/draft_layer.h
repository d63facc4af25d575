// The layer of a model's draft head. Its row at a position joins that position's token to the
// hidden state before it, and predicts the next token. It is no part of the residual stream, so
// nothing that it computes can reach the model's own logits.
#pragma once

#include <memory>

#include "services/compute/blocks/block.h"
#include "services/compute/blocks/mixer_work.h"

namespace larder::compute {

class DraftLayer {
 public:
  // `logits` has the plan's logit_rows, and no step here has more.
  DraftLayer(const families::Model& model, MixerWork& work, std::unique_ptr<Block> mixer,
             std::unique_ptr<Block> feed_forward, float* logits);

  std::size_t most_rows() const { return workspace_.plan.logit_rows; }

  // For the caller to fill with the hidden state before each row.
  Rows hidden(std::size_t rows) { return {hidden_.data(), rows, model_.hidden}; }

  // Writes the step's positions to their pages.
  void fill(const Step& step);

  // Does that too, and returns the logits. Its own hidden states replace those that it was given.
  Rows predict(const Step& step);

 private:
  void join(const Step& step);
  void normalise_stream(const families::Norm& norm, std::size_t rows);
  void add_branch(const Step& step, const families::Norm& norm, Block& block);

  const families::Model& model_;
  const families::MtpHead& head_;
  Workspace& workspace_;
  Rotations& rotations_;
  std::unique_ptr<Block> mixer_;
  std::unique_ptr<Block> feed_forward_;
  float* logits_;
  Buffer<float> hidden_;
  Buffer<float> stream_;
  Buffer<float> joined_;  // two widths a row; afterwards, a block's result
};

}  // namespace larder::compute
