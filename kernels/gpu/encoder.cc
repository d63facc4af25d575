#include "kernels/gpu/encoder.h"

#include <algorithm>

#include "kernels/reference/ops.h"

namespace larder::kernels::gpu {
namespace {

// A run that is longer has a workgroup to itself.
constexpr std::size_t kMostTeamRun = 256;
// In one launch of the delta rule. Lavapipe ends a thread's loops after 65,535 turns in all.
constexpr std::size_t kDeltaRows = 32;

static_assert(kPagePositions == kPageKeys && kSpanPositions == kSpanKeys &&
              kDropped == ops::kNoExpert);
static_assert(sizeof(Token) == 56 && sizeof(Job) == 40 && sizeof(Piece) == 24);
static_assert(ops::kMaxStreams <= kLanes && ops::kMaxExpertGroups <= kMostPicks);

}  // namespace

void Encoder::encode(const ops::Op& op) {
  std::visit(
      [this](const auto& own) {
        if constexpr (requires { this->add(own); }) {
          this->add(own);
        } else {
          assert(!"the op has no launches of its own");
        }
      },
      op);
}

Rows Encoder::rows(const ops::Value& value) const {
  if (value.empty()) return {};
  const ops::Place& place = site_.places[value.buffer];
  const Rows all{site_.scratch + place.offset, static_cast<uint>(place.row_bytes / sizeof(float)),
                 value.width};
  return rows_from(all, place.is_tiled ? frame_.first_in_tile : frame_.first_row, value.offset);
}

void Encoder::write_states_through(ops::SlotId id) {
  const ops::SlotPlace& slot = frame_.slots[id];
  for (std::size_t row = 0; row < count_ && !site_.defers_states; ++row) {
    if (std::byte* state = frame_.rows[row].state_after) {
      stream_.read(state + slot.offset, site_.tokens[row].state_after + residents_.slot_offsets[id],
                   slot_bytes(slot));
    }
  }
}

void Encoder::add(const ops::Copy& op) {
  stream_.launch(kernel::copy, over(op.heads * op.width),
                 {rows_from(rows(op.input), 0, op.from), rows_from(rows(op.output), 0, op.to),
                  op.heads, op.width});
}

void Encoder::add_bias(const Rows& values, ops::WeightId bias) {
  stream_.launch(kernel::add_scaled, over(values.width),
                 {values, {numbers(bias), 0, values.width}, {}, 1});
}

void Encoder::add(const ops::Map& op) {
  using enum ops::Map::Kind;
  MapTask task{rows(op.values), 0, op.number,
               op.kind == kDivide  ? gpu::kDivide
               : op.kind == kClamp ? gpu::kClamp
                                   : gpu::kScale};
  if (op.kind == kAddBias) return add_bias(task.values, op.bias);
  if (op.kind == kRound) {
    if (op.rounding == Rounding::kNone) return;
    return stream_.launch(kernel::round_values, over(tiles(op.values.width, 16)), {task.values},
                          static_cast<std::size_t>(op.rounding));
  }
  if (op.kind == kLengthScale || op.kind == kLogPosition) {
    task.numbers = residents_.workspace;
    for (std::size_t row = 0; row < count_; ++row) {
      const float factor = reference::position_factor(op, frame_.rows[row].position);
      stream_.write(task.numbers + row * sizeof factor, &factor, sizeof factor);
    }
  }
  stream_.launch(kernel::map, over(op.values.width), task);
}

void Encoder::add(const ops::Multiply& op) {
  const Rows factors = op.weights ? Rows{numbers(op.weights), 0,
                                         static_cast<uint>(frame_.weights[*op.weights].columns)}
                                  : rows(op.factors);
  stream_.launch(kernel::multiply_each, over(op.values.width), {rows(op.values), factors});
}

void Encoder::normalise(const ops::Norm& norm, const Rows& source, const Rows& target,
                        std::size_t part_width, std::size_t count) {
  const Matrix* gains = norm.weight ? &frame_.weights[*norm.weight] : nullptr;
  const uint period = gains != nullptr ? gains->rows * gains->columns : part_width;
  const uint run = norm.run > 0 ? norm.run : period, team = run > kMostTeamRun ? kThreads : kLanes;
  stream_.launch(kernel::norm, {tiles(source.width / run * team, kThreads), count},
                 {source, target, numbers(norm.weight), numbers(norm.bias), run, period, team,
                  norm.epsilon, norm.weighs_input ? 1U : 0U, norm.most_length});
}

void Encoder::add(const ops::Normalise& op) {
  normalise(op.norm, rows(op.input), rows(op.output), op.input.width, count_);
}

void Encoder::activate(Gating gating, ActivateTask task, std::size_t count) {
  task.gate_limit = gating.gate_limit;
  task.up_limit = gating.up_limit;
  stream_.launch(kernel::activate, {tiles(task.target.width, kThreads), count}, task, gating.kind);
}

void Encoder::add(const ops::Activate& op) {
  activate(op.gating, {rows(op.gate), rows(op.up), rows(op.gate), 1}, count_);
}

void Encoder::add(const ops::Add& op) {
  stream_.launch(kernel::add_scaled, over(op.total.width),
                 {rows(op.total), rows(op.values), rows(op.weights), op.scale});
}

void Encoder::add(const ops::WeightedSum& op) {
  stream_.launch(kernel::weighted_sum, over(op.output.width),
                 {rows(op.parts), rows(op.weights), rows(op.output)});
}

// Of several checks that fail in one submission, the first counts.
void Encoder::add(const ops::CheckFinite& op) {
  const HostMemory memory = stream_.outbox(count_ * sizeof(uint), 0);
  const std::span flags(reinterpret_cast<uint*>(memory.bytes), count_);
  std::ranges::fill(flags, 0);
  stream_.launch(kernel::check_finite, over(op.values.width),
                 {rows(op.values), op.only_for_logits ? site_.table : 0, memory.address});
  stream_.after([flags, first_row = frame_.first_row, first_overflow = frame_.first_overflow] {
    const auto found = std::ranges::find(flags, 1U);
    if (found != flags.end() && *first_overflow == SIZE_MAX)
      *first_overflow = first_row + (found - flags.begin());
  });
}

void Encoder::add(const ops::Convolve& op) {
  const ops::Convolution& c = op.convolution;
  assert(frame_.slots[c.tail].floats == std::size_t{c.reach()} * c.channels);
  stream_.launch(kernel::convolve, over(c.channels),
                 {rows(op.input), rows(op.output), rows(op.row_taps), numbers(c.weights),
                  site_.table, c.taps, c.dilation, residents_.slot_offsets[c.tail]});
  write_states_through(c.tail);
}

void Encoder::add(const ops::Decay& op) {
  stream_.launch(
      op.least ? kernel::decay : kernel::softplus, over(op.values.width),
      {rows(op.values), numbers(op.rates), op.values.width / op.heads, op.least.value_or(0)});
}

void Encoder::add(const ops::Softplus& op) {
  stream_.launch(kernel::softplus, over(op.values.width), {rows(op.values)}, 1);
}

void Encoder::add(const ops::DeltaRule& op) {
  const uint heads = op.betas.width, key_width = op.keys.width / op.key_heads;
  const std::size_t bands =
      tiles(op.values.width / heads, std::min(kThreads, kDeltaFloats / key_width));
  for (std::size_t first = 0; first < count_; first += kDeltaRows) {
    const uint count = std::min(kDeltaRows, count_ - first);
    const auto from = [&](const ops::Value& value) { return rows_from(rows(value), first); };
    stream_.launch(
        kernel::delta_rule, {bands, heads, count},
        {from(op.decays), from(op.betas), from(op.output), from(op.queries).at, from(op.keys).at,
         from(op.values).at, tokens_from(first), count_ > kDeltaRows ? residents_.workspace : 0,
         static_cast<uint>(first / kDeltaRows % 2), from(op.values).stride, count, op.key_heads,
         key_width, op.tiled ? 1U : 0U, residents_.slot_offsets[op.state], op.only_adds ? 1U : 0U});
  }
  write_states_through(op.state);
}

void Encoder::add(const ops::Route& op) {
  const ops::Router& router = *op.router;
  RouteTask task{rows(op.logits),
                 rows(op.ids),
                 rows(op.weights),
                 numbers(router.logits.bias),
                 numbers(router.selection_bias),
                 numbers(router.expert_scales),
                 site_.table,
                 router.shared_scores,
                 router.groups,
                 router.top_k_groups,
                 router.renormalise ? 1U : 0U,
                 router.by_token.empty() ? 0U : 1U,
                 router.scale};
  if (router.scoring == ops::Scoring::kSqrtSoftplus) {
    if (router.logits.bias) add_bias(task.logits, *router.logits.bias);
    task.bias = 0;
    stream_.launch(kernel::softplus, over(op.logits.width), {task.logits});
  }
  for (std::size_t row = 0; row < count_ && !router.by_token.empty(); ++row) {
    std::array<uint, kMostPicks> ids{};
    std::copy_n(&router.by_token[frame_.rows[row].token * op.ids.width], op.ids.width, ids.begin());
    stream_.write(rows_from(task.ids, row).at, ids.data(), op.ids.width * sizeof(uint));
  }
  // One launch for each run of rows with the same bias.
  const auto has_span_bias = [&](std::size_t row) {
    return !router.span_bias.empty() && frame_.rows[row].embedding != nullptr;
  };
  for (std::size_t first = 0, end = 1; end <= count_; ++end) {
    if (end < count_ && has_span_bias(end) == has_span_bias(first)) continue;
    RouteTask run = task;
    for (Rows* own : {&run.logits, &run.ids, &run.weights}) *own = rows_from(*own, first);
    run.tokens = tokens_from(first);
    if (has_span_bias(first)) {
      const std::size_t bytes = router.span_bias.size() * sizeof(float);
      run.selection_bias = workspace().take(bytes);
      stream_.write(run.selection_bias, router.span_bias.data(), bytes);
    }
    stream_.launch(kernel::route, {1, end - first}, run, static_cast<std::size_t>(router.scoring));
    first = end;
  }
}

void Encoder::add(const ops::HyperWeights& op) {
  stream_.launch(kernel::hyper_weights, {1, count_},
                 {rows(op.logits), numbers(op.biases), numbers(op.scales), op.streams,
                  op.sinkhorn_rounds, op.epsilon, op.most_write});
}

void Encoder::add(const ops::MixStreams& op) {
  stream_.launch(kernel::mix_streams, over(op.values.width / op.streams),
                 {rows(op.values), rows(op.matrix), op.streams});
}

void Encoder::add(const ops::DepthWeights& op) {
  const Rows keys = workspace().take_rows(count_, op.values.width);
  normalise(op.norm, rows(op.values), keys, op.spare.width, count_);
  stream_.launch(kernel::depth_weights, {1, count_},
                 {keys, rows(op.output), numbers(op.query), op.scale});
  stream_.launch(
      kernel::copy, over(op.spare.width),
      {rows_from(keys, 0, keys.width - op.spare.width), rows(op.spare), 1, op.spare.width});
}

void Encoder::add(const ops::GateByMatch& op) {
  stream_.launch(kernel::gate_by_match, {op.keys.width / op.value.width, count_},
                 {rows(op.keys), rows(op.queries), rows(op.value)});
}

}  // namespace larder::kernels::gpu
