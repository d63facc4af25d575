// What an op runs on: a step's tokens, and where its values, weights and caches lie.
#pragma once

#include <array>
#include <atomic>
#include <type_traits>

#include "kernels/dials.h"
#include "kernels/kernels.h"
#include "kernels/ops/memory.h"
#include "kernels/ops/ops.h"
#include "kernels/ops/slot_place.h"

namespace larder::kernels::ops {

// Where RoPE takes a token to be: in time, down and across.
using Axes = std::array<std::uint32_t, 3>;

// The axes of a sequence that has images. After those that are listed, all three count on.
struct AxesList {
  Axes at(std::uint32_t position) const {
    if (position < listed.size()) return listed[position];
    const auto place = static_cast<std::uint32_t>(next + position - listed.size());
    return {place, place, place};
  }

  std::vector<Axes> listed;
  std::uint32_t next = 0;
};

// One token of a step. A sequence's rows are consecutive, in the order of their positions.
struct StepRow {
  std::uint32_t token = 0;
  std::uint32_t position = 0;
  std::byte* const* pages = nullptr;  // its sequence's, up to the one that holds `position`
  bool wants_logits = false;
  std::uint32_t earlier_rows = 0;  // of its sequence, just before it in the step
  // For the layers that carry a state. The first is its sequence's before the step, and null at
  // position 0. The second is where the state after this row goes; a sequence's last row has one.
  const std::byte* state_before = nullptr;
  std::byte* state_after = nullptr;
  Dials dials{};  // its sequence's
  // For a row of a span, whose token is only a stand-in: the span's rows after it, and its input.
  std::uint32_t later_in_span = 0;
  const float* embedding = nullptr;
  const AxesList* axes = nullptr;  // its sequence's; without any, each is `position`
  std::uint32_t segment = 0;       // 1 in the second text of a pair
};

// Where a buffer lies in the scratch memory.
struct Place {
  std::size_t offset = 0;
  std::size_t bytes = 0;
  std::size_t row_bytes = 0;  // zero for a workspace
  bool is_tiled = false;      // it holds only the rows of the tile at hand
};

// It owns nothing, and the threads that run an op share it.
struct Frame {
  template <typename T = float>
  View<T> view(const Value& value) const {
    if (value.empty()) return {.count = rows.size()};
    assert(value.type == (std::is_same_v<T, float> ? Type::kF32
                          : sizeof(T) == 4         ? Type::kU32
                                                   : Type::kU64));
    const Place& place = places[value.buffer];
    const std::size_t skipped = (place.is_tiled ? first_in_tile : first_row) * place.row_bytes;
    assert(skipped + rows.size() * place.row_bytes <= place.bytes);
    return {reinterpret_cast<T*>(scratch + place.offset + skipped) + value.offset, rows.size(),
            value.width, place.row_bytes / sizeof(T)};
  }
  template <typename T = float>
  std::span<T> row(const Value& value, std::size_t index) const {
    return view<T>(value).row(index);
  }
  Carver workspace(BufferId id) const {
    return Carver({scratch + places[id].offset, places[id].bytes});
  }
  // A norm's weights or a bias, which are F32. Null for none.
  const float* numbers(std::optional<WeightId> id) const {
    assert(!id || weights[*id].type == WeightType::kF32);
    return id ? reinterpret_cast<const float*>(weights[*id].data) : nullptr;
  }

  const Kernels& kernels;
  std::span<const Matrix> weights;
  std::span<const SlotPlace> slots;
  std::span<const Place> places;
  std::byte* scratch = nullptr;
  std::span<const StepRow> rows;  // the step's, or one tile of them
  std::size_t first_row = 0;
  std::atomic<std::size_t>* first_overflow = nullptr;  // CheckFinite lowers it to that row
  std::size_t first_in_tile = 0;                       // where `rows` are only a part of their tile
};

}  // namespace larder::kernels::ops
