#include "services/compute/blocks/key_maker.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "services/compute/blocks/linear.h"
#include "services/compute/blocks/norm.h"

namespace larder::compute {
namespace {

constexpr std::size_t kBand = 64;  // channels that a task pools

// For some channels: a weighted sum whose weights are exp(gate - top).
struct OpenSum {
  static constexpr std::size_t kParts = 3;

  void clear() {
    parts = {};
    parts[0].fill(-1e30F);
  }

  void add(const kernels::Kernels& kernels, const float* values, const float* gates,
           const float* biases, std::size_t count) {
    auto& [tops, weights, sums] = parts;
    std::array<float, kBand> kept{}, added{};
    for (std::size_t i = 0; i < count; ++i) {
      const float gate = (gates != nullptr ? gates[i] : 0) + (biases != nullptr ? biases[i] : 0);
      const float top = std::max(tops[i], gate);
      kept[i] = std::exchange(tops[i], top) - top;
      added[i] = gate - top;
    }
    kernels.exp_and_sum(kept.data(), 0, count, kept.data());
    kernels.exp_and_sum(added.data(), 0, count, added.data());
    for (std::size_t i = 0; i < count; ++i) {
      weights[i] = weights[i] * kept[i] + added[i];
      sums[i] = sums[i] * kept[i] + values[i] * added[i];
    }
  }

  std::array<std::array<float, kBand>, kParts> parts{};
};

void normalise_about_mean(const Workspace& workspace, const families::Compressor& maker,
                          float* key) {
  const float mean = std::accumulate(key, key + maker.width, 0.0F) / maker.width;
  for (std::size_t i = 0; i < maker.width; ++i) key[i] -= mean;
  normalise(workspace, maker.norm, key, maker.width, key);
  workspace.cpu.kernels.add_scaled(key, workspace.vector(*maker.norm_bias), 1, maker.width);
}

}  // namespace

KeyMaker::KeyMaker(Workspace& workspace, const Rotations& rotations)
    : workspace_(workspace),
      rotations_(rotations),
      projections_(workspace.plan.pooling),
      keys_(workspace.plan.made_keys),
      earlier_keys_(workspace.plan.made_keys) {}

// The gates follow the values. With overlap, the first sum is the next group's.
void KeyMaker::pool(const Step& step, const families::Compressor& maker, const Rows& values,
                    const Rows& keys, std::size_t channel) const {
  const std::size_t count = std::min(kBand, maker.width - channel), halves = maker.overlaps ? 2 : 1;
  const std::size_t ratio = workspace_.slots[maker.slot].ratio;
  const Rows gates = values.part(values.count, values.count);
  std::array<OpenSum, 2> open;
  const auto each_part = [&](auto copy) {
    for (std::size_t i = 0; i < halves * OpenSum::kParts; ++i) {
      copy(
          open[i / OpenSum::kParts].parts[i % OpenSum::kParts].data(),
          workspace_.slots[*maker.open_group].offset + (i * maker.width + channel) * sizeof(float));
    }
  };
  for (std::size_t row = 0; row < keys.count; ++row) {
    const StepRow& token = step.rows[row];
    if (token.position == 0) {
      for (OpenSum& sum : open) sum.clear();
    } else if (token.earlier_rows == 0) {
      each_part([&](float* part, std::size_t at) {
        std::memcpy(part, token.state_before + at, count * sizeof(float));
      });
    }
    const std::size_t place = token.position % ratio;
    for (std::size_t half = 0, at = channel; half < halves; ++half, at += maker.width) {
      open[half].add(
          workspace_.cpu.kernels, values[row] + at, maker.gates ? gates[row] + at : nullptr,
          maker.gate_biases ? workspace_.vector(*maker.gate_biases) + place * values.width + at
                            : nullptr,
          count);
    }
    const auto& [tops, weights, sums] = open[halves - 1].parts;
    for (std::size_t i = 0; i < count; ++i) keys[row][channel + i] = sums[i] / weights[i];
    if (place + 1 == ratio) {
      open[1] = open[0];
      open[0].clear();
    }
    if (token.state_after == nullptr) continue;
    each_part([&](const float* part, std::size_t at) {
      std::memcpy(token.state_after + at, part, count * sizeof(float));
    });
  }
}

Rows KeyMaker::make(const Step& step, const families::Compressor& maker) {
  std::swap(keys_, earlier_keys_);
  const Rows keys{keys_.data(), step.rows.size(), maker.width};
  const Rows values =
      maker.open_group ? Rows{projections_.data(), keys.count, maker.projected_width()} : keys;
  if (maker.gates) {
    project(workspace_, {{maker.values, values.data}, {*maker.gates, values[values.count]}});
  } else {
    project(workspace_, {{maker.values, values.data}});
  }
  const Stopwatch stopwatch(workspace_.times.attention_ns);
  Cpu& cpu = workspace_.cpu;
  if (maker.norm_bias)
    cpu.each_row(keys.count, keys.width,
                 [&](std::size_t row) { normalise_about_mean(workspace_, maker, values[row]); });
  if (maker.open_group) {
    cpu.each_row(base::divide_up(maker.width, kBand), 16 * kBand * keys.count,
                 [&](std::size_t band) { pool(step, maker, values, keys, band * kBand); });
  }
  if (!maker.norm_bias)
    cpu.each_row(keys.count, keys.width, [&](std::size_t row) {
      normalise(workspace_, maker.norm, keys[row], keys.width, keys[row]);
    });
  return keys;
}

void KeyMaker::store(const Step& step, const families::Compressor& maker, const Rows& keys) const {
  const Stopwatch stopwatch(workspace_.times.attention_ns);
  const KeySource target{&workspace_.slots[maker.slot], step.rows};
  const std::size_t ratio = target.place->ratio;
  workspace_.cpu.each_row(keys.count, 4 * keys.width, [&](std::size_t row) {
    if (!target.ends_group(row)) return;
    ratio == 1 ? rotations_.rotate(row, keys[row], 1, keys.width, maker.pairing)
               : rotations_.rotate_to(step.rows[row].position + 1 - ratio, keys[row], keys.width,
                                      maker.pairing);
    kernels::round_values(maker.rounding, {keys[row], keys.width});
    target.store(row, keys[row], keys[row]);
  });
}

}  // namespace larder::compute
