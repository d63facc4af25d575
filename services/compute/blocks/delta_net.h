// The gated delta rule, with a decay for each head or for each key channel.
#pragma once

#include <vector>

#include "services/compute/blocks/block.h"
#include "services/compute/blocks/mixer_work.h"

namespace larder::compute {

class DeltaNet final : public Block {
 public:
  DeltaNet(const families::DeltaNet& description, MixerWork& work);

  void run(const Step& step, const Rows& output) override;

 private:
  struct Work;

  void project_inputs(const Work& work, const Rows& narrow_gates, const Rows& narrow_decays);
  Rows input_rows(const Work& work, std::size_t index) const;
  void mix_inputs(const Step& step, const Work& work, std::size_t row) const;
  void set_rates(const Work& work, std::size_t row) const;
  void run_head(const Work& work, std::size_t head) const;

  const families::DeltaNet& description_;
  std::size_t state_offset_;
  Workspace& workspace_;
  // With these for weights, an RMS norm gives a key of length one, and a query already scaled.
  std::vector<float> key_weights_;
  std::vector<float> query_weights_;
};

}  // namespace larder::compute
