#include "services/compute/blocks/grouped_attention.h"

#include <algorithm>

#include "kernels/reference/math.h"
#include "services/compute/blocks/convolution.h"
#include "services/compute/blocks/linear.h"
#include "services/compute/blocks/norm.h"

namespace larder::compute {

GroupedAttention::GroupedAttention(const families::Attention& description, MixerWork& work)
    : description_(description), workspace_(work.workspace), work_(work) {}

void GroupedAttention::shape(const std::optional<families::Norm>& norm, float* values,
                             std::size_t width) const {
  if (norm) normalise(workspace_, *norm, values, width, values);
  if (const auto clip = description_.clip) {
    for (std::size_t i = 0; i < width; ++i) values[i] = std::clamp(values[i], -*clip, *clip);
  }
}

void GroupedAttention::scale_for_length(std::size_t position, std::span<float> query,
                                        std::span<float> mixture) const {
  const std::optional<families::LengthScaling>& scaling = description_.length_scaling;
  if (!scaling || position < scaling->floor) return;
  const auto factor =
      static_cast<float>(1 + scaling->rate * kernels::math::log((position + 1.0) / scaling->floor));
  for (const std::span<float> values : {query, mixture}) {
    for (float& value : values) value *= factor;
  }
}

void GroupedAttention::apply_gates(const Rows& projected, const Rows& mixed) const {
  const std::size_t width = description_.value_width;
  workspace_.cpu.each_row(mixed.count, mixed.width, [&](std::size_t row) {
    for (std::size_t head = 0; head < description_.heads; ++head) {
      float* gate = projected[row] + (head + 1) * description_.key_width + head * width;
      workspace_.cpu.kernels.activate(kernels::Gating::kSigmoid, gate, mixed[row] + head * width,
                                      width);
      std::copy_n(gate, width, mixed[row] + head * width);
    }
  });
}

void GroupedAttention::run(const Step& step, const Rows& output) {
  const families::Attention& a = description_;
  const auto [projected, queries, keys, values, mixed, raw_keys, raw_values, mixtures] =
      workspace_.mixer_rows(store::row_widths(a), output.count);
  project(workspace_, {{a.query, (a.gated ? projected : queries).data},
                       {a.key, (a.key_convolution ? raw_keys : keys).data},
                       {a.value, (a.value_convolution ? raw_values : values).data}});
  if (a.relative_bias) project(workspace_, {{a.relative_bias->mixture, mixtures.data}});
  work_.rotations.prepare(step, a.rope);
  const store::SlotPlace& slot = workspace_.slots[a.slot];
  KeySource cache = work_.ring.open(step, slot);
  workspace_.cpu.threads.run(output.count, [&](std::size_t row, std::size_t) {
    for (std::size_t head = 0; a.gated && head < a.heads; ++head) {
      std::copy_n(projected[row] + head * (a.key_width + a.value_width), a.key_width,
                  queries[row] + head * a.key_width);
    }
    if (a.key_convolution)
      convolve_and_add(workspace_, *a.key_convolution, step, raw_keys, row, keys[row]);
    if (a.value_convolution)
      convolve_and_add(workspace_, *a.value_convolution, step, raw_values, row, values[row]);
    shape(a.query_norm, queries[row], queries.width);
    shape(a.key_norm, keys[row], keys.width);
    shape(std::nullopt, values[row], values.width);
    scale_for_length(step.rows[row].position, {queries[row], queries.width},
                     {mixtures[row], mixtures.width});
    work_.rotations.rotate(row, queries[row], a.heads, a.key_width);
    work_.rotations.rotate(row, keys[row], a.kv_heads, a.key_width);
    cache.store(row, keys[row], values[row]);
  });
  work_.ring.close(step, slot);
  if (a.indexer) {
    work_.begin_index(step, *a.indexer);
    work_.chooser.choose(step, *a.indexer);
    cache.choices = work_.chooser.choices(step);
  }
  work_.softmax.run({.layout = slot.layout,
                     .heads = a.heads,
                     .scale = a.scale,
                     .sinks = a.sinks ? workspace_.vector(*a.sinks) : nullptr,
                     .keys = cache,
                     .bias = a.relative_bias ? &*a.relative_bias : nullptr,
                     .bias_mixtures = mixtures},
                    queries, mixed);
  if (a.gated) apply_gates(projected, mixed);
  project_from(workspace_, mixed, a.output, output.data);
}

}  // namespace larder::compute
