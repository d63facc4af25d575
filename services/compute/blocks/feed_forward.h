// Routes each token, has its experts run, and sums their results in ascending expert id, whatever
// the order in which they arrived; any shared experts come last. While its misses are read, it runs
// those, and tries the next layer's router on its own input as a guess at what to read next.
#pragma once

#include <cstdint>
#include <numeric>

#include "services/compute/blocks/block.h"
#include "services/compute/experts/ram_tier.h"
#include "services/compute/experts/routing.h"
#include "shared/policy/trace_writer.h"

namespace larder::compute {

// What all layers' feed-forward blocks share.
struct ExpertWork {
  ExpertWork(Workspace& workspace, policy::TraceWriter* writer)
      : routing(workspace.plan.picks),
        prefetches(workspace.plan.picks),
        results(workspace.plan.expert_outputs),
        shared_weights(workspace.plan.shared_weights),
        space(workspace.plan.expert_space),
        gates(workspace),
        ram(workspace, gates),
        tiers{&ram},
        every_row(workspace.plan.rows),
        trace(writer) {
    std::iota(every_row.begin(), every_row.end(), 0);
    step_rows.reserve(every_row.size());
  }

  Routing routing;
  Routing prefetches;
  Buffer<float> results;
  Buffer<float> shared_weights;  // [expert][row]
  Buffer<float> space;
  GateWave gates;
  RamTier ram;
  std::vector<Tier*> tiers;  // the CPU's first, so that it works while the others do
  std::vector<std::uint32_t> every_row;
  std::vector<std::uint32_t> step_rows;  // of the inputs
  policy::TraceWriter* trace;            // may be null
};

class FeedForward final : public Block {
 public:
  FeedForward(const families::Model& model, std::uint32_t layer, Workspace& workspace,
              ExpertWork& work);

  // For the first layer, which has no other to guess for it: if it routes by token, asks for its
  // experts.
  void foresee(const Step& step);

  void run(const Step& step, const Rows& output) override;

 private:
  void route_rows(const Step& step, std::uint32_t layer, Routing& routing);
  void weigh_shared(const families::FeedForward& network);
  void prefetch(const Step& step);
  void run_shared(const families::FeedForward& network, const Rows& outputs);
  void run_experts(const ExpertTask& task, const Rows& shared_output);
  void sum_row(std::size_t row, const Rows& results, float* sum) const;
  void add_shared(std::size_t row, const Rows& results, float* sum) const;
  void record();

  const families::Model& model_;
  std::uint32_t layer_;
  Workspace& workspace_;
  ExpertWork& work_;
};

}  // namespace larder::compute
