// Multi-head latent attention. Only the latents are cached: each head's query is carried into their
// space, and its result out of it.
#pragma once

#include "services/compute/blocks/block.h"
#include "services/compute/blocks/mixer_work.h"

namespace larder::compute {

class LatentAttention final : public Block {
 public:
  LatentAttention(const families::LatentAttention& description, MixerWork& work);

  void run(const Step& step, const Rows& output) override;

 private:
  void attend(const Step& step, std::size_t first, const Rows& queries, const Rows& values);
  void multiply_heads(families::WeightId first, const Rows& inputs, const Rows& outputs);

  const families::LatentAttention& description_;
  const store::SlotPlace& slot_;
  kernels::HeadLayout layout_;  // as it is read
  Workspace& workspace_;
  MixerWork& work_;
};

}  // namespace larder::compute
