#include "services/compute/forward_pass.h"

#include <cmath>
#include <numeric>

#include "services/compute/blocks/delta_net.h"
#include "services/compute/blocks/grouped_attention.h"
#include "services/compute/blocks/latent_attention.h"
#include "services/compute/blocks/linear.h"
#include "services/compute/blocks/pooled_attention.h"

namespace larder::compute {
namespace {

struct MakeMixer {
  std::unique_ptr<Block> operator()(const families::Attention& description) const {
    return std::make_unique<GroupedAttention>(description, work);
  }
  std::unique_ptr<Block> operator()(const families::LatentAttention& description) const {
    return std::make_unique<LatentAttention>(description, work);
  }
  std::unique_ptr<Block> operator()(const families::CompressedAttention& description) const {
    return std::make_unique<PooledAttention>(description, work);
  }
  std::unique_ptr<Block> operator()(const families::DeltaNet& description) const {
    return std::make_unique<DeltaNet>(description, work);
  }

  MixerWork& work;
};

}  // namespace

ForwardPass::ForwardPass(const families::Model& model, Cpu& cpu, store::Client& store,
                         policy::TraceWriter* trace, const gpu::Options& gpus,
                         const base::Workers& workers)
    : model_(model),
      workspace_(cpu, store, model),
      prefill_{{model, workspace_, workspace_.plan.rows}},
      decode_{{model, workspace_, store.grant().decode_rows()}},
      mixer_work_(workspace_),
      expert_work_(workspace_, trace),
      remote_(model, workspace_, workers),
      logits_(workspace_.plan.logits) {
  if (!workers.addresses.empty()) expert_work_.tiers.push_back(&remote_);
  for (std::uint32_t i = 0; i < model.own_layers(); ++i) {
    const families::Layer& layer = model.layers[i];
    branches_.push_back(
        {&layer.mixer_connection, std::visit(MakeMixer{mixer_work_}, layer.mixer),
         layer.memory ? std::make_unique<NgramMemory>(*layer.memory, model, workspace_) : nullptr});
    branches_.push_back({&layer.feed_forward_connection,
                         std::make_unique<FeedForward>(model, i, workspace_, expert_work_)});
  }
  if (model.draft_head) {
    draft_layer_ = std::make_unique<DraftLayer>(
        model, mixer_work_, std::visit(MakeMixer{mixer_work_}, model.layers.back().mixer),
        std::make_unique<FeedForward>(model, model.own_layers(), workspace_, expert_work_),
        logits_.data());
  }
  if (model.block_head)
    block_layers_ = std::make_unique<BlockLayers>(model, mixer_work_, expert_work_, logits_.data());
  if (gpus.numbers.empty()) return;
  vram_ = std::make_unique<VramTier>(model, workspace_, gpus);
  expert_work_.tiers.push_back(vram_.get());
}

void ForwardPass::begin(const Step& step) {
  Track& track = track_of(step);
  track.branch = 0;
  track.step_rows.resize(step.rows.size());
  std::iota(track.step_rows.begin(), track.step_rows.end(), 0);
  track.residual.expand(step);
  rotated_ = nullptr;
  for (const Branch& branch : branches_) {
    if (branch.memory) branch.memory->begin(step);
  }
  FeedForward(model_, 0, workspace_, expert_work_).foresee(step);
}

bool ForwardPass::advance(const Step& step, const TakeHidden& follow, const TakeLogits& take) {
  Track& track = track_of(step);
  if (std::exchange(rotated_, &track) != &track) mixer_work_.rotations.forget();
  const bool last = track.branch + 1 == branches_.size();
  const Branch& branch = branches_[track.branch];
  const bool feeds_draft_head = last && draft_layer_;
  // Once no state depends on it, a row matters only to its own logits.
  if (last && !feeds_draft_head && !branch.junction->convolution && !keep_wanted_rows(step, track))
    return true;
  if (branch.memory) branch.memory->run(step, track.residual.lanes());
  if (block_layers_ && track.branch % 2 == 0)
    block_layers_->tap(step, track.branch / 2, track.residual.lanes());
  track.residual.read(*branch.junction, 0, track.residual.rows());
  branch.block->run(step, track.residual.branch());
  const std::optional<std::size_t> row = track.residual.write(*branch.junction, step);
  if (row && (!feeds_draft_head || step.rows[*row].wants_logits)) {
    throw NotFinite(track.step_rows[*row], fmt::format("layer {}", track.branch / 2));
  }
  ++track.branch;
  if (feeds_draft_head) hand_over_hidden(step, track, follow);
  if (last && keep_wanted_rows(step, track)) run_head(step, track, take);
  return last;
}

// False if there are none.
bool ForwardPass::keep_wanted_rows(const Step& step, Track& track) {
  if (std::erase_if(track.step_rows,
                    [&](std::size_t row) { return !step.rows[row].wants_logits; }) > 0)
    track.residual.keep(track.step_rows);
  return !track.step_rows.empty();
}

void ForwardPass::hand_over_hidden(const Step& step, Track& track, const TakeHidden& follow) {
  const std::size_t batch = workspace_.plan.logit_rows;
  for (std::size_t first = 0; first < step.rows.size(); first += batch) {
    if (first > 0) step.check_in();
    track.residual.read(model_.final_connection, first, std::min(batch, step.rows.size() - first));
    const Rows hidden = workspace_.inputs.rows();
    follow(first, hidden);
  }
}

void ForwardPass::run_head(const Step& step, Track& track, const TakeLogits& take) {
  const std::size_t batch = workspace_.plan.logit_rows;
  for (std::size_t first = 0; first < track.step_rows.size(); first += batch) {
    if (first > 0) step.check_in();
    const Rows logits{logits_.data(), std::min(batch, track.step_rows.size() - first),
                      model_.vocabulary};
    track.residual.read(model_.final_connection, first, logits.count);
    project(workspace_, {{model_.head, logits.data}});
    for (std::size_t i = 0; i < logits.count; ++i) {
      const std::span row(logits[i], logits.width);
      if (model_.logit_divisor != 1) {
        for (float& logit : row) logit /= model_.logit_divisor;
      }
      if (std::isnan(workspace_.cpu.kernels.largest(row.data(), row.size()))) {
        throw NotFinite(track.step_rows[first + i], "the output layer");
      }
      take(track.step_rows[first + i], row);
    }
  }
}

}  // namespace larder::compute
