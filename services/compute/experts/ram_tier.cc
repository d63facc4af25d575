#include "services/compute/experts/ram_tier.h"

#include <algorithm>

namespace larder::compute {
namespace {

// Short waves hand streaming slots back while the disk still has others to fill.
constexpr std::size_t kMostStreamedInWave = 8;
// Channels whose results one task adds up.
constexpr std::size_t kAddedBand = 256;

}  // namespace

RamTier::RamTier(Resources& resources)
    : resources_(resources), gates_(resources.cpu, most_experts(resources.model.plan)) {
  wave_.reserve(most_experts(resources.model.plan));
  products_.reserve(wave_.capacity());
}

// Every layer's experts start here, whichever tier runs them, so it is where a layer is counted.
void RamTier::start(const ExpertTask& task) {
  if (last_layer_ == task.op.layer) return;
  const std::uint64_t barriers = resources_.cpu.threads.barriers();
  if (last_layer_ && task.op.layer == *last_layer_ + 1) {
    ++resources_.times.layers;
    resources_.times.layer_barriers += barriers - barriers_before_;
  }
  last_layer_ = task.op.layer;
  barriers_before_ = barriers;
}

void RamTier::finish(const ExpertTask& task) {
  while (!task.lease.done()) {
    choose_wave(task, task.wait_for(resources_, [&](auto time) {
      return task.lease.ready(time, task.op.matrices - 1);
    }));
    is_whole(task, wave_) ? run_whole_wave(task) : run_arriving_wave(task);
  }
}

bool RamTier::finish_and_add(const ExpertTask& task, const AddResults& add) {
  const Ids experts = task.routing.experts();
  const std::size_t width = task.results.width;
  if (task.step.use != store::Use::kDecode || task.lease.size() != experts.size() ||
      width > kAddedBand * Cpu::kTallies || !is_whole(task, experts))
    return false;
  const std::size_t assignments = choose_wave(task, experts);
  if (wave_.size() < experts.size()) return false;
  const auto add_completed = [&](const Tile& tile) {
    tile.each_band(kAddedBand, [&](std::size_t band, std::size_t channels) {
      const std::size_t first = band * kAddedBand, count = std::min(kAddedBand, width - first);
      Tally& tally = resources_.cpu.second.tallies[band];
      if (!tally.add(channels * tile.tokens, count * assignments)) return;
      for (std::size_t row = 0; row < task.inputs.rows().count; ++row) add(row, first, count);
    });
  };
  run_whole_wave(task, std::cref(add_completed));
  return true;
}

// Returns the wave's number of assignments.
std::size_t RamTier::choose_wave(const ExpertTask& task, Ids ready) {
  std::size_t most = GateWave::capacity(task.op.width);
  if (task.step.use == store::Use::kStream &&
      resources_.store.lacks_any_of(task.op.layer, task.step.use))
    most = std::min(most, kMostStreamedInWave);
  wave_.clear();
  std::size_t rows = 0;
  for (const std::uint32_t expert : ready) {
    const std::size_t own = task.routing.rows_of(expert).size();
    if (rows + own > task.space.wave_rows || wave_.size() == most) break;
    rows += own;
    wave_.push_back(expert);
  }
  assert(!wave_.empty());
  return rows;
}

// The lease has them pinned, so they stay so.
bool RamTier::is_whole(const ExpertTask& task, Ids experts) const {
  const store::WeightStore& weights = resources_.store.weights();
  const store::ExpertId first = weights.experts().first_of_layer(task.op.layer);
  return std::ranges::all_of(
      experts, [&](std::uint32_t expert) { return weights.resident(first + expert); });
}

void RamTier::add_gates(const ExpertTask& task) {
  const families::ExpertLayer& layer = resources_.model.plan.layers[task.op.layer];
  gates_.begin(task.space, task.op.width, task.op.gating);
  for (const std::uint32_t expert : wave_) {
    const auto half = [&](std::size_t matrix) {
      return GateWave::Half{task.lease.part(expert, matrix),
                            resources_.bias(task.op.biases, matrix, expert)};
    };
    gates_.add(task.inputs, task.routing.rows_of(expert), half(0),
               task.op.matrices == 3 ? half(1) : GateWave::Half{},
               layer.experts[expert].parts.back().type);
  }
}

// `experts` are some of the wave's.
void RamTier::list_downs(const ExpertTask& task, Ids experts) {
  products_.clear();
  for (const std::uint32_t expert : experts) {
    const Rows results{task.results[task.routing.first_place(expert)],
                       task.routing.rows_of(expert).size(), task.results.width};
    products_.push_back(gates_.down(std::ranges::lower_bound(wave_, expert) - wave_.begin(),
                                    task.lease.part(expert, task.op.matrices - 1), results));
  }
}

void RamTier::run_whole_wave(const ExpertTask& task, const GateWave::AfterDown& after_down) {
  const Stopwatch stopwatch(resources_.times.experts_ns);
  add_gates(task);
  list_downs(task, wave_);
  gates_.run(products_, after_down);
  task.lease.release(wave_);
}

void RamTier::run_arriving_wave(const ExpertTask& task) {
  {
    const Stopwatch stopwatch(resources_.times.experts_ns);
    add_gates(task);
    gates_.run();
  }
  for (std::size_t left = wave_.size(); left > 0;) {
    const Ids whole =
        task.wait_for(resources_, [&](auto time) { return task.lease.whole(wave_, time); });
    const Stopwatch stopwatch(resources_.times.experts_ns);
    list_downs(task, whole);
    resources_.cpu.multiply(products_);
    left -= whole.size();
    task.lease.release(whole);
  }
}

void RamTier::run(const program::ExpertSpace& space, kernels::Gating gating,
                  const ops::SharedExpert& expert, Activations& inputs, const Rows& output) {
  const std::span weights = resources_.weights;
  const kernels::Matrix& down = weights[expert.down.weight];
  gates_.begin(space, expert.width, gating);
  gates_.add(inputs, {}, {weights[expert.gate.weight]},
             {expert.up ? weights[expert.up->weight] : kernels::Matrix{}}, down.type);
  const kernels::Product product = gates_.down(0, down, output);
  gates_.run({&product, 1});
}

}  // namespace larder::compute
