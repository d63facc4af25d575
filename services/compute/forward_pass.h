// A model's blocks, built from its description, and the order in which they run. It owns them and
// their workspace. Compute's main thread calls it, and gets its callbacks.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "services/compute/blocks/block_layers.h"
#include "services/compute/blocks/draft_layer.h"
#include "services/compute/blocks/feed_forward.h"
#include "services/compute/blocks/mixer_work.h"
#include "services/compute/blocks/ngram_memory.h"
#include "services/compute/blocks/residual.h"
#include "services/compute/experts/remote_tier.h"
#include "services/compute/experts/vram_tier.h"
#include "shared/base/error.h"

namespace larder::compute {

// One of the step's rows has overflowed. The others can be run again without it.
class NotFinite : public base::Error {
 public:
  NotFinite(std::size_t step_row, const std::string& where)
      : Error(fmt::format("{} gave a number that is not finite; the checkpoint may be damaged, or "
                          "may need --kv-type f32",
                          where)),
        row(step_row) {}

  std::size_t row;
};

// It goes a branch at a time, and keeps a chunk of prefill apart from the decode steps, so that any
// number of those can run between two branches of the chunk.
class ForwardPass {
 public:
  using TakeLogits = std::function<void(std::size_t row, std::span<const float> logits)>;
  using TakeHidden = std::function<void(std::size_t first_row, const Rows& hidden)>;

  ForwardPass(const families::Model& model, Cpu& cpu, store::Client& store,
              policy::TraceWriter* trace, const gpu::Options& gpus, const base::Workers& workers);

  // Gives up any earlier step of the same use.
  void begin(const Step& step);

  // Runs one branch, and returns whether it was the last. By then the step's positions are in their
  // pages, its states are written, and the wanted logits have been handed over in row order. For
  // a draft head, every row's final hidden state is handed over before them.
  bool advance(const Step& step, const TakeHidden& follow, const TakeLogits& take);

  // Each is null unless the model has such a head.
  DraftLayer* draft_layer() const { return draft_layer_.get(); }
  BlockLayers* block_layers() const { return block_layers_.get(); }

  VramTier* vram() const { return vram_.get(); }  // null without GPUs
  RemoteTier& remote() { return remote_; }

  const wire::WorkTimes& times() const { return workspace_.times; }

  // Of the chunk that is under way, from 0 to 1.
  double share_done() const { return static_cast<double>(prefill_.branch) / branches_.size(); }

 private:
  struct Branch {
    const families::Connection* junction;
    std::unique_ptr<Block> block;
    std::unique_ptr<NgramMemory> memory;  // comes first, if there is one
  };

  struct Track {
    Residual residual;
    std::size_t branch = 0;
    std::vector<std::size_t> step_rows;  // of those in the residual stream
  };

  Track& track_of(const Step& step) { return step.use == store::Use::kDecode ? decode_ : prefill_; }
  static bool keep_wanted_rows(const Step& step, Track& track);
  void hand_over_hidden(const Step& step, Track& track, const TakeHidden& follow);
  void run_head(const Step& step, Track& track, const TakeLogits& take);

  const families::Model& model_;
  Workspace workspace_;
  Track prefill_;
  Track decode_;
  const Track* rotated_ = nullptr;  // the track whose positions the rotations are for
  MixerWork mixer_work_;
  ExpertWork expert_work_;
  RemoteTier remote_;
  Buffer<float> logits_;
  std::vector<Branch> branches_;  // two for each of the model's own layers
  std::unique_ptr<DraftLayer> draft_layer_;
  std::unique_ptr<BlockLayers> block_layers_;
  std::unique_ptr<VramTier> vram_;
};

}  // namespace larder::compute
