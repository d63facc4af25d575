#include "kernels/ops/ops.h"

#include <array>
#include <cassert>

namespace larder::kernels::ops {

Value Value::slice(std::uint32_t first, std::uint32_t count) const {
  assert(first + count <= width);
  return {buffer, offset + first, count, type};
}

Value Value::part(std::uint32_t index, std::uint32_t parts) const {
  assert(width % parts == 0);
  return slice(index * (width / parts), width / parts);
}

Signature Map::signature() const {
  constexpr std::array kNames{"scale", "divide",       "clamp",        "add_bias",
                              "round", "length_scale", "log_position", "clip"};
  const std::uint32_t cost = kind == Kind::kRound ? 16 : 1;
  return {kNames.at(static_cast<std::size_t>(kind)), Scope::kRow, {values}, {values}, cost};
}

Signature SelectKeys::signature() const {
  Signature result{"select_keys", Scope::kStep, {queries, head_weights}, {output}};
  (blocks && blocks->is_made_here ? result.writes : result.reads).push_back(candidates);
  return result;
}

Signature Experts::signature() const {
  Signature result{"experts", Scope::kEngine, {input, ids, weights, hidden}, {output}};
  std::vector<Value>& writes = result.writes;
  writes.insert(writes.end(), shared_outputs.begin(), shared_outputs.end());
  if (lookahead && lookahead->route) {
    const Route& route = *lookahead->route;
    writes.insert(writes.end(), {route.logits, route.ids, route.weights});
  }
  return result;
}

Signature signature(const Op& op) {
  Signature result = std::visit([](const auto& own) { return own.signature(); }, op);
  for (std::vector<Value>* values : {&result.reads, &result.writes})
    std::erase_if(*values, [](const Value& value) { return value.empty(); });
  return result;
}

}  // namespace larder::kernels::ops
