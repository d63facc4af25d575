#include "shared/program/workspaces.h"

#include <algorithm>

#include "kernels/activations.h"
#include "shared/base/units.h"

#include "kernels/ops/expert_width.h"

namespace larder::program {
namespace {

using kernels::kSpanKeys;

// The most that one row attends to.
std::size_t spans_in(const ops::SlotPlace& slot, Value selected, std::size_t context) {
  if (slot.window > 0) return base::divide_up(slot.window + kernels::kPageKeys, kSpanKeys) + 1;
  return base::divide_up(selected.empty() ? context / slot.ratio : selected.width, kSpanKeys);
}

}  // namespace

PreparedSpace::PreparedSpace(ops::Forms forms, std::size_t rows, std::size_t width,
                             ops::Carver& carver) {
  for (std::size_t form = 0; form < forms.size(); ++form) {
    if (!forms[form]) continue;
    bytes[form] = carver.take<std::byte>(
        rows, kernels::activation_bytes(static_cast<kernels::ActivationType>(form), width));
    starts[form] = carver.take<const std::byte*>(rows);
  }
}

ops::Ring::Space ring_space(ops::SlotId slot, const Limits& limits, ops::Carver& carver) {
  return {limits.slots[slot], limits.rows, std::min(limits.sequences, limits.rows), carver};
}

// No form is wider than floats.
HeadMatMulSpace::HeadMatMulSpace(const ops::HeadMatMul& op, const Limits& limits,
                                 ops::Carver& carver)
    : prepared(carver.take<std::byte>(
          limits.threads, limits.rows * kernels::activation_bytes(kernels::ActivationType::kF32,
                                                                  op.input.width / op.heads))),
      starts(carver.take<const std::byte*>(limits.threads, limits.rows)) {}

// Where a step has more spans than `results` holds, it has enough rows to divide by those.
AttendSpace::AttendSpace(const ops::Attend& op, const Limits& limits, ops::Carver& carver)
    : ring(ring_space(op.slot, limits, carver)),
      first_spans(carver.take<std::size_t>(limits.rows + 1)) {
  const ops::SlotPlace& slot = limits.slots[op.slot];
  const kernels::HeadLayout layout = op.read_layout(slot.layout.type);
  const std::size_t head_floats = kernels::span_result_floats(layout.value_width);
  const std::size_t group = op.heads / slot.heads;
  std::size_t spans_each = spans_in(slot, op.compressed ? Value{} : op.selected, limits.context);
  if (op.compressed)
    spans_each += spans_in(limits.slots[*op.compressed], op.selected, limits.context);
  const std::size_t spans =
      std::min(limits.decode_rows * spans_each, base::divide_up(limits.context, kSpanKeys) +
                                                    limits.decode_rows * (op.compressed ? 3 : 1));
  results = carver.take<float>(spans * op.heads * head_floats);
  merged = carver.take<float>(limits.threads,
                              (slot.is_shared() ? 2 : kTileRows + 1) * group * head_floats);
  biases = carver.take<float>(limits.threads, op.bias.extent > 0 ? group * kSpanKeys : 0);
  alike = carver.take<float>(
      limits.threads,
      op.span_rows > 0 ? kAlikeRows * group * (layout.key_width + 2 * head_floats) : 0);
  const bool gathers = slot.is_shared() || !op.selected.empty();
  pages = carver.take<std::byte>(limits.threads, gathers ? ops::Gathering::bytes(layout) : 0);
}

// A draft may lie anywhere in the context's last page.
SelectSpace::SelectSpace(const ops::SelectKeys& op, const Limits& limits, ops::Carver& carver) {
  const ops::SlotPlace& slot = limits.slots[op.slot];
  const std::size_t keys = base::round_up(limits.context, kernels::kPageKeys) / slot.ratio;
  scores = carver.take<float>(std::min(limits.rows, kScoredRows),
                              keys + (op.blocks ? keys / op.blocks->block_keys + 1 : 0));
  pages = carver.take<std::byte>(
      limits.threads,
      slot.is_shared() ? ops::Gathering::bytes(op.read_layout(slot.layout.type)) : 0);
}

ExpertSpace::ExpertSpace(const ops::Experts& op, const Limits& limits, ops::Carver& carver)
    : wave_rows(std::max(limits.rows, std::min(limits.rows, limits.decode_rows) * op.top_k)),
      widest(widest_expert(op)),
      inputs(op.input_forms, limits.rows, op.input.width, carver),
      hidden(op.hidden_forms, limits.rows, op.hidden.width, carver),
      activated(op.down_forms, wave_rows, widest, carver),
      gates(carver.take<float>(wave_rows * widest)),
      ups(carver.take<float>(wave_rows * widest * (op.matrices == 2 ? 2 : 1))),
      gathered(carver.take<const std::byte*>(2 * wave_rows)),
      results(carver.take<float>(limits.rows * op.top_k * op.input.width)) {}

std::size_t workspace_bytes(const ops::Op& op, const Limits& limits) {
  ops::Carver counter;
  if (const auto* own = std::get_if<ops::MatMul>(&op))
    PreparedSpace(own->forms, limits.rows, own->input.width, counter);
  if (const auto* own = std::get_if<ops::AppendKv>(&op)) ring_space(own->slot, limits, counter);
  if (const auto* own = std::get_if<ops::HeadMatMul>(&op)) HeadMatMulSpace(*own, limits, counter);
  if (const auto* own = std::get_if<ops::Attend>(&op)) AttendSpace(*own, limits, counter);
  if (const auto* own = std::get_if<ops::SelectKeys>(&op)) SelectSpace(*own, limits, counter);
  if (const auto* own = std::get_if<ops::Experts>(&op)) ExpertSpace(*own, limits, counter);
  return counter.used_bytes();
}

}  // namespace larder::program
