#include "services/compute/backends/cpu_fusion.h"

#include <algorithm>

#include "kernels/reference/ops.h"
#include "services/compute/backends/row_parts.h"

namespace larder::compute {

bool is_elementwise(const ops::MatMul& op, const program::Stage& rows, const ops::Frame& frame) {
  const std::uint32_t width = op.outputs.front().width;
  return rows.by_row && op.outputs.size() == 1 &&
         std::ranges::all_of(rows.ops,
                             [&](const ops::Op& each) { return divides(each, frame, width); });
}

void multiply_and_finish(Cpu& cpu, const ops::MatMul& op, const program::Stage& rows,
                         const ops::Frame& frame, Activations& inputs) {
  const kernels::Product product = product_of(op, 0, frame, inputs);
  cpu.each_tile({&product, 1}, [&](const Tile& tile) {
    cpu.kernels.multiply(tile.cut(product));
    const RowPart part{static_cast<std::uint32_t>(tile.first_row),
                       static_cast<std::uint32_t>(tile.rows), op.outputs.front().width};
    for (std::size_t row = tile.first_token; row < tile.first_token + tile.tokens; ++row) {
      for (const ops::Op& each : rows.ops) run_part(each, frame, row, part);
    }
  });
}

std::optional<FusedAttention> FusedAttention::match(std::span<const program::Stage> stages,
                                                    const ops::Frame& frame) {
  if (stages.size() < 3 || !stages[1].by_row) return std::nullopt;
  FusedAttention fused;
  fused.matmul_ = std::get_if<ops::MatMul>(&stages[0].ops.front());
  fused.row_ops_ = stages[1].ops;
  fused.append_ = std::get_if<ops::AppendKv>(&stages[1].ops.back());
  fused.attend_ = std::get_if<ops::Attend>(&stages[2].ops.front());
  if (fused.matmul_ == nullptr || fused.append_ == nullptr || fused.attend_ == nullptr ||
      fused.append_->slot != fused.attend_->slot || fused.attend_->compressed)
    return std::nullopt;
  fused.workspace_ = stages[2].workspace;
  fused.kv_heads_ = frame.slots[fused.attend_->slot].heads;
  if (!fused.divides_by_head(frame)) return std::nullopt;
  return fused;
}

// Whatever is not the keys or the values goes by query head.
bool FusedAttention::divides_by_head(const ops::Frame& frame) const {
  const auto on_kv_side = [&](const ops::Value& value) { return is_kv(value); };
  const auto has_heads = [&](const ops::Value& value) {
    return divides(value, frame, heads_of(value));
  };
  const auto goes_by_head = [&](const ops::Op& op) {
    if (std::holds_alternative<ops::RopeTable>(op)) return true;
    const auto [one, other] = divided_values(op);
    return is_kv(one) == is_kv(other) && divides(op, frame, heads_of(one));
  };
  const std::vector<ops::Value>& outputs = matmul_->outputs;
  const ops::Value& mixtures = attend_->bias.mixtures;
  return attend_->heads + 2 * kv_heads_ <= Cpu::kTallies && has_heads(attend_->queries) &&
         !is_kv(attend_->queries) &&
         (mixtures.empty() || (has_heads(mixtures) && !is_kv(mixtures))) &&
         std::ranges::any_of(outputs, on_kv_side) && !std::ranges::all_of(outputs, on_kv_side) &&
         std::ranges::all_of(outputs, has_heads) && std::ranges::all_of(row_ops_, goes_by_head);
}

void FusedAttention::finish_head(const ops::Frame& frame, bool of_kv, std::uint32_t head) const {
  for (const ops::Op& op : row_ops_) {
    const ops::Value value = divided_values(op).first;
    if (value.empty() || is_kv(value) != of_kv) continue;
    for (std::size_t row = 0; row < frame.rows.size(); ++row)
      run_part(op, frame, row, {head, 1, heads_of(value)});
  }
}

void FusedAttention::run(Cpu& cpu, const Job& job, Activations& inputs,
                         Activations* outputs) const {
  const ops::Frame& frame = job.frame;
  const std::size_t rows = frame.rows.size(), count = matmul_->outputs.size();
  for (const ops::Op& op : row_ops_) {
    if (const auto* table = std::get_if<ops::RopeTable>(&op)) {
      cpu.each_row(rows, 64 * table->output.width,
                   [&](std::size_t row) { kernels::reference::define(*table, frame, row); });
    }
  }
  // Backwards, so that keys and values come first: storing them is slow, and a whole group waits.
  const auto output_of = [&](std::size_t product) { return matmul_->outputs[count - 1 - product]; };
  std::array<kernels::Product, ops::MatMul::kMostWeights> products;
  std::array<std::size_t, 2> head_numbers{};  // from the matmul, for a query head and a KV head
  for (std::size_t i = 0; i < count; ++i) {
    products.at(i) = product_of(*matmul_, count - 1 - i, frame, inputs);
    head_numbers[is_kv(output_of(i)) ? 1 : 0] += rows * output_of(i).width / heads_of(output_of(i));
  }

  const std::size_t group = attend_->heads / kv_heads_;
  const std::span groups = std::span(cpu.first.tallies).first(kv_heads_);
  const std::span heads = std::span(cpu.first.tallies).subspan(kv_heads_);  // KV, and then query
  const auto project = [&](const Tile& tile) {
    cpu.kernels.multiply(tile.cut(products[tile.product]));
    const ops::Value output = output_of(tile.product);
    const bool of_kv = is_kv(output);
    tile.each_band(output.width / heads_of(output), [&](std::size_t head, std::size_t channels) {
      Tally& own = heads[of_kv ? head : kv_heads_ + head];
      if (!own.add(channels * tile.tokens, head_numbers[of_kv ? 1 : 0])) return;
      finish_head(frame, of_kv, head);
      Tally& all = groups[of_kv ? head : head / group];
      if (all.add(1, group + 1)) cpu.threads.signal(all);
    });
  };
  const auto tiles = [&](std::size_t first, std::size_t end, std::size_t) {
    cpu.first.tiling.each_tile(first, end, project);
  };
  ops::Carver carver = frame.workspace(workspace_);
  run_on(cpu, *attend_, job, carver,
         {Phase(cpu.first.tiling.cut(std::span(products).first(count)), tiles), groups, outputs});
}

}  // namespace larder::compute
