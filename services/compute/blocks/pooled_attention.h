// Attention through one shared head, to a window of tokens and to entries that stand for groups.
#pragma once

#include "services/compute/blocks/block.h"
#include "services/compute/blocks/mixer_work.h"

namespace larder::compute {

class PooledAttention final : public Block {
 public:
  PooledAttention(const families::PooledAttention& description, MixerWork& work)
      : description_(description), workspace_(work.workspace), work_(work) {}

  void run(const Step& step, const Rows& output) override;

 private:
  void make_entries(const Step& step);
  void project_groups(const Rows& mixed, const Rows& inputs, const Rows& results,
                      const Rows& joined);

  const families::PooledAttention& description_;
  Workspace& workspace_;
  MixerWork& work_;
};

}  // namespace larder::compute
