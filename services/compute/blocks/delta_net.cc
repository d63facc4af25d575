#include "services/compute/blocks/delta_net.h"

#include <algorithm>
#include <cmath>

#include "kernels/reference/math.h"
#include "services/compute/blocks/convolution.h"
#include "services/compute/blocks/linear.h"
#include "services/compute/blocks/norm.h"

namespace larder::compute {
namespace {

constexpr float kLengthEpsilon = 1e-6F;

}  // namespace

struct DeltaNet::Work {
  std::span<const StepRow> rows;
  Rows inputs, convolved, gates, mixed, decays, strengths;
};

DeltaNet::DeltaNet(const families::DeltaNet& description, MixerWork& work)
    : description_(description),
      state_offset_(work.workspace.slots[description.matrices].offset),
      workspace_(work.workspace),
      key_weights_(description.key_width, 1 / std::sqrt(static_cast<float>(description.key_width))),
      query_weights_(description.key_width, 1.0F / description.key_width) {}

// The inputs are equally wide, and lie one after another.
Rows DeltaNet::input_rows(const Work& work, std::size_t index) const {
  const std::size_t width = description_.inputs[index].convolution.channels;
  return {work.inputs.data + index * work.inputs.count * width, work.inputs.count, width};
}

void DeltaNet::project_inputs(const Work& work, const Rows& narrow_gates,
                              const Rows& narrow_decays) {
  const families::DeltaNet& d = description_;
  const auto input = [&](std::size_t index) {
    return Projection{d.inputs[index].projection, input_rows(work, index).data};
  };
  project(
      workspace_,
      {input(0),
       {d.gate_down ? *d.gate_down : d.gate, (d.gate_down ? narrow_gates : work.gates).data},
       {d.decay_down ? *d.decay_down : d.decay, (d.decay_down ? narrow_decays : work.decays).data},
       {d.beta, work.strengths.data}});
  if (d.inputs.size() > 1) project(workspace_, {input(1), input(2)});
  if (d.gate_down) project_from(workspace_, narrow_gates, d.gate, work.gates.data);
  if (d.decay_down) project_from(workspace_, narrow_decays, d.decay, work.decays.data);
}

void DeltaNet::mix_inputs(const Step& step, const Work& work, std::size_t row) const {
  const kernels::Kernels& kernels = workspace_.cpu.kernels;
  const std::size_t channels = work.convolved.width, width = description_.key_width;
  float* sums = work.convolved[row];
  for (std::size_t i = 0; i < description_.inputs.size(); ++i) {
    const Rows inputs = input_rows(work, i);
    convolve(workspace_, description_.inputs[i].convolution, step, inputs, row,
             sums + i * inputs.width);
  }
  kernels.activate(kernels::Gating::kSilu, sums, nullptr, channels);
  for (std::size_t head = 0; head < 2 * description_.key_heads; ++head, sums += width) {
    const std::vector<float>& weights =
        head < description_.key_heads ? query_weights_ : key_weights_;
    kernels.rms_norm(sums, weights.data(), width, kLengthEpsilon / width, sums);
  }
}

void DeltaNet::set_rates(const Work& work, std::size_t row) const {
  const float* biases = workspace_.vector(description_.decay_bias);
  const float* rates = workspace_.vector(description_.decay_rate);
  float* decays = work.decays[row];
  const std::size_t each = work.decays.width / description_.value_heads;
  const std::optional<float> least = description_.least_log_decay;
  for (std::size_t head = 0, at = 0; head < description_.value_heads; ++head) {
    for (; at < (head + 1) * each; ++at) {
      const float raw = decays[at] + biases[at];
      decays[at] = least ? -rates[head] * raw
                         : static_cast<float>(rates[head] * kernels::math::softplus(raw));
    }
  }
  if (least) {
    workspace_.cpu.kernels.activate(kernels::Gating::kSigmoid, decays, nullptr, work.decays.width);
    for (std::size_t at = 0; at < work.decays.width; ++at) decays[at] *= *least;
  }
  workspace_.cpu.kernels.exp_and_sum(decays, 0, work.decays.width, decays);
  workspace_.cpu.kernels.activate(kernels::Gating::kSigmoid, work.strengths[row], nullptr,
                                  work.strengths.width);
}

// The result replaces the head's gates.
void DeltaNet::run_head(const Work& work, std::size_t head) const {
  const families::DeltaNet& d = description_;
  const std::size_t key_head = d.tiled ? head % d.key_heads : head / (d.value_heads / d.key_heads);
  const std::size_t channel = head * d.value_width;
  const std::size_t offset = state_offset_ + sizeof(float) * channel * d.key_width;
  for (std::size_t first = 0, last = 0; last < work.rows.size(); ++last) {
    if (work.rows[last].state_after == nullptr) continue;
    const std::byte* before = work.rows[first].earlier_rows == 0 ? work.rows[first].state_before
                                                                 : work.rows[first - 1].state_after;
    const float* queries = work.convolved[first] + key_head * d.key_width;
    workspace_.cpu.kernels.delta_rule(
        {.key_width = d.key_width,
         .value_width = d.value_width,
         .before = before == nullptr ? nullptr : reinterpret_cast<const float*>(before + offset),
         .after = reinterpret_cast<float*>(work.rows[last].state_after + offset),
         .tokens = last + 1 - first,
         .queries = queries,
         .keys = queries + d.key_channels(),
         .values = work.convolved[first] + 2 * d.key_channels() + channel,
         .input_stride = work.convolved.width,
         .decays = work.decays[first] + head * d.decays() / d.value_heads,
         .strengths = work.strengths[first] + head,
         .rate_stride = d.value_heads,
         .output = work.mixed[first] + channel,
         .output_stride = work.mixed.width,
         .channel_decay_stride = d.decay_down ? d.decays() : 0});
    first = last + 1;
  }
  for (std::size_t row = 0; row < work.rows.size(); ++row) {
    float* mixed = work.mixed[row] + channel;
    normalise(workspace_, d.norm, mixed, d.value_width, mixed);
    workspace_.cpu.kernels.activate(d.gating, work.gates[row] + channel, mixed, d.value_width);
  }
}

void DeltaNet::run(const Step& step, const Rows& output) {
  const families::DeltaNet& d = description_;
  const auto [inputs, convolved, gates, mixed, decays, strengths, narrow_gates, narrow_decays] =
      workspace_.mixer_rows(store::row_widths(d), output.count);
  const Work work{step.rows, inputs, convolved, gates, mixed, decays, strengths};
  project_inputs(work, narrow_gates, narrow_decays);
  {
    const Stopwatch stopwatch(workspace_.times.attention_ns);
    workspace_.cpu.threads.run(output.count, [&](std::size_t row, std::size_t) {
      mix_inputs(step, work, row);
      set_rates(work, row);
    });
    workspace_.cpu.threads.run(d.value_heads,
                               [&](std::size_t head, std::size_t) { run_head(work, head); });
  }
  project_from(workspace_, gates, d.output, output.data);
}

}  // namespace larder::compute
