// Grouped-query attention: the projections around SoftmaxAttention, and the writes to the cache.
#pragma once

#include "services/compute/blocks/block.h"
#include "services/compute/blocks/mixer_work.h"

namespace larder::compute {

class GroupedAttention final : public Block {
 public:
  GroupedAttention(const families::Attention& description, MixerWork& work);

  void run(const Step& step, const Rows& output) override;

 private:
  void shape(const std::optional<families::Norm>& norm, float* values, std::size_t width) const;
  void scale_for_length(std::size_t position, std::span<float> query,
                        std::span<float> mixture) const;
  void apply_gates(const Rows& projected, const Rows& mixed) const;

  const families::Attention& description_;
  Workspace& workspace_;
  MixerWork& work_;
};

}  // namespace larder::compute
