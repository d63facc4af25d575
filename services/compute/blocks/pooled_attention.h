// Attention through one shared head, to a window of tokens and to entries that stand for groups.
#pragma once

#include "services/compute/blocks/block.h"
#include "services/compute/blocks/mixer_work.h"

namespace larder::compute {

class PooledAttention final : public Block {
 public:
  // A sequence's rows in a step may be a block of `block_rows`, each of which sees them all.
  PooledAttention(const families::CompressedAttention& description, MixerWork& work,
                  std::size_t block_rows = 1)
      : description_(description),
        workspace_(work.workspace),
        work_(work),
        block_rows_(block_rows) {
    if (block_rows > 1) wide_rows_.reserve(workspace_.plan.logit_rows);
  }

  // In place of run(): only puts the inputs' keys in the window.
  void keep_keys(const Step& step);

  void run(const Step& step, const Rows& output) override;

 private:
  KeySource store_keys(const Step& step, const Rows& keys);
  KeySource widened(const KeySource& window);
  void make_entries(const Step& step);
  void project_groups(const Rows& mixed, const Rows& inputs, const Rows& results,
                      const Rows& joined);

  const families::CompressedAttention& description_;
  Workspace& workspace_;
  MixerWork& work_;
  std::size_t block_rows_;
  std::optional<store::SlotPlace> wide_window_;
  std::vector<StepRow> wide_rows_;
};

}  // namespace larder::compute
