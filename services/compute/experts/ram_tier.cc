#include "services/compute/experts/ram_tier.h"

#include <algorithm>

namespace larder::compute {
namespace {

// Short waves hand streaming slots back while the disk still has others to fill.
constexpr std::size_t kMostStreamedInWave = 8;

}  // namespace

RamTier::RamTier(Resources& resources)
    : resources_(resources), gates_(resources.cpu, most_experts(resources.model.plan)) {
  wave_.reserve(most_experts(resources.model.plan));
  products_.reserve(wave_.capacity());
}

void RamTier::finish(const ExpertTask& task) {
  store::Client::Lease& lease = task.lease;
  while (!lease.done()) {
    choose_wave(task, task.wait_for(resources_, [&](auto time) {
      return lease.ready(time, task.op.matrices - 1);
    }));
    Activations activated = run_gates(task);
    for (std::size_t left = wave_.size(); left > 0;) {
      const Ids whole =
          task.wait_for(resources_, [&](auto time) { return lease.whole(wave_, time); });
      run_downs(task, whole, activated);
      left -= whole.size();
      lease.release(whole);
    }
  }
}

void RamTier::choose_wave(const ExpertTask& task, Ids ready) {
  wave_.clear();
  std::size_t rows = 0;
  for (const std::uint32_t expert : ready) {
    rows += task.routing.rows_of(expert).size();
    if (rows > task.space.wave_rows) break;
    if (task.step.use == store::Use::kStream && wave_.size() == kMostStreamedInWave) break;
    wave_.push_back(expert);
  }
  assert(!wave_.empty());
}

Activations RamTier::run_gates(const ExpertTask& task) {
  const Stopwatch stopwatch(resources_.times.experts_ns);
  gates_.begin(task.space, task.op.width, task.op.gating);
  for (const std::uint32_t expert : wave_) {
    const auto half = [&](std::size_t matrix) {
      return GateWave::Half{task.lease.part(expert, matrix),
                            resources_.bias(task.op.biases, matrix, expert)};
    };
    gates_.add(task.inputs, task.routing.rows_of(expert), half(0),
               task.op.matrices == 3 ? half(1) : GateWave::Half{});
  }
  return gates_.run();
}

// `experts` are some of the wave's.
void RamTier::run_downs(const ExpertTask& task, Ids experts, Activations& activated) {
  const Stopwatch stopwatch(resources_.times.experts_ns);
  products_.clear();
  std::size_t first = 0;
  for (const std::uint32_t expert : wave_) {
    const std::size_t count = task.routing.rows_of(expert).size();
    if (std::ranges::binary_search(experts, expert)) {
      const kernels::Matrix weights = task.lease.part(expert, task.op.matrices - 1);
      products_.push_back({weights, activated.for_weights(weights.type) + first, count,
                           task.results[task.routing.first_place(expert)], task.results.width});
    }
    first += count;
  }
  resources_.cpu.multiply(products_);
}

void RamTier::run(const program::ExpertSpace& space, kernels::Gating gating,
                  const ops::SharedExpert& expert, Activations& inputs, const Rows& output) {
  const std::span weights = resources_.weights;
  gates_.begin(space, expert.width, gating);
  gates_.add(inputs, {}, {weights[expert.gate.weight]},
             {expert.up ? weights[expert.up->weight] : kernels::Matrix{}});
  Activations activated = gates_.run();
  const kernels::Matrix& down = weights[expert.down.weight];
  const kernels::Product product{down, activated.for_weights(down.type), output.count, output.data,
                                 output.stride};
  resources_.cpu.multiply({&product, 1});
}

}  // namespace larder::compute
