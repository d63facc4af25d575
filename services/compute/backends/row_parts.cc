#include "services/compute/backends/row_parts.h"

#include "kernels/reference/ops.h"

namespace larder::compute {
namespace {

using kernels::reference::define;

void append_heads(const ops::AppendKv& op, const ops::Frame& frame, std::size_t row,
                  const RowPart& part) {
  ops::SlotPlace heads = frame.slots[op.slot];
  const std::uint32_t each = heads.heads / part.whole;
  heads.offset += part.first * each * heads.head_bytes;
  heads.heads = part.count * each;
  ops::KvCache{&heads, frame.rows}.append(row, frame.row(part.of(op.keys), row),
                                          frame.row(part.of(op.values), row));
}

// The gains repeat with a period, and a part must start with one.
bool norm_divides(const ops::Norm& norm, const ops::Frame& frame, std::size_t part_width) {
  if (!norm.weight) return norm.run > 0 && part_width % norm.run == 0;
  const kernels::Matrix& gains = frame.weights[*norm.weight];
  return part_width % (gains.rows * gains.columns) == 0;
}

}  // namespace

bool divides(const ops::Value& value, const ops::Frame& frame, std::uint32_t whole) {
  return !value.empty() && value.width % whole == 0 &&
         value.width * sizeof(float) == frame.places[value.buffer].row_bytes;
}

std::pair<ops::Value, ops::Value> divided_values(const ops::Op& op) {
  if (const auto* own = std::get_if<ops::Map>(&op)) return {own->values, own->values};
  if (const auto* own = std::get_if<ops::Add>(&op)) return {own->total, own->values};
  if (const auto* own = std::get_if<ops::CheckFinite>(&op)) return {own->values, own->values};
  if (const auto* own = std::get_if<ops::Copy>(&op)) return {own->input, own->output};
  if (const auto* own = std::get_if<ops::Normalise>(&op)) return {own->input, own->output};
  if (const auto* own = std::get_if<ops::Rotate>(&op)) return {own->values, own->values};
  if (const auto* own = std::get_if<ops::AppendKv>(&op)) return {own->keys, own->values};
  return {};
}

bool divides(const ops::Op& op, const ops::Frame& frame, std::uint32_t whole) {
  const auto [one, other] = divided_values(op);
  if (!divides(one, frame, whole) || !divides(other, frame, whole)) return false;
  if (const auto* own = std::get_if<ops::Map>(&op)) return own->kind != ops::Map::Kind::kRound;
  if (const auto* own = std::get_if<ops::Add>(&op)) return own->weights.empty();
  if (const auto* own = std::get_if<ops::Copy>(&op)) return own->heads % whole == 0;
  if (const auto* own = std::get_if<ops::Rotate>(&op)) return own->heads % whole == 0;
  if (const auto* own = std::get_if<ops::Normalise>(&op))
    return norm_divides(own->norm, frame, one.width / whole);
  if (const auto* own = std::get_if<ops::AppendKv>(&op))
    return !own->is_ring && frame.slots[own->slot].heads % whole == 0;
  return std::holds_alternative<ops::CheckFinite>(op);
}

void run_part(const ops::Op& op, const ops::Frame& frame, std::size_t row, const RowPart& part) {
  const auto narrow = [&](auto own, auto... values) {
    ((own.*values = part.of(own.*values)), ...);
    if constexpr (requires { own.heads; }) own.heads = own.heads / part.whole * part.count;
    define(own, frame, row);
  };
  if (const auto* own = std::get_if<ops::Map>(&op)) {
    if (own->kind != ops::Map::Kind::kAddBias) return narrow(*own, &ops::Map::values);
    const ops::Value values = part.of(own->values);
    return frame.kernels.add_scaled(frame.view(values)[row],
                                    frame.numbers(own->bias) + values.offset, 1, values.width);
  }
  if (const auto* own = std::get_if<ops::Add>(&op))
    return narrow(*own, &ops::Add::total, &ops::Add::values);
  if (const auto* own = std::get_if<ops::CheckFinite>(&op))
    return narrow(*own, &ops::CheckFinite::values);
  if (const auto* own = std::get_if<ops::Copy>(&op))
    return narrow(*own, &ops::Copy::input, &ops::Copy::output);
  if (const auto* own = std::get_if<ops::Normalise>(&op))
    return narrow(*own, &ops::Normalise::input, &ops::Normalise::output);
  if (const auto* own = std::get_if<ops::Rotate>(&op)) return narrow(*own, &ops::Rotate::values);
  append_heads(std::get<ops::AppendKv>(op), frame, row, part);
}

}  // namespace larder::compute
