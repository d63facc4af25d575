#include "services/compute/blocks/ngram_memory.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "kernels/reference/scalar.h"
#include "services/compute/blocks/linear.h"
#include "services/compute/blocks/norm.h"

namespace larder::compute {
namespace {

constexpr std::size_t kMostTokens = store::RowExchange::kMostTokens;
constexpr std::chrono::milliseconds kCheckInEvery{50};

}  // namespace

store::RowExchange NgramMemory::exchange_of(const Step& step) const {
  return workspace_.store.weights().row_exchange(description_.table *
                                                     store::RowExchange::kPerTable +
                                                 (step.use == store::Use::kDecode ? 0 : 1));
}

// A float holds any token's number exactly.
History NgramMemory::list_tokens(const Step& step) const {
  const Rows tokens =
      workspace_.mixer_rows(store::row_widths(description_, model_), step.rows.size())[0];
  const std::vector<std::uint32_t>& folded = description_.folded_tokens;
  for (std::size_t row = 0; row < tokens.count; ++row) {
    const std::uint32_t token = step.rows[row].token;
    *tokens[row] = static_cast<float>(folded.empty() ? token : folded[token]);
  }
  return {step.rows, tokens, workspace_.slots[description_.tokens]};
}

void NgramMemory::ask(const Step& step, const History& tokens, std::size_t first) const {
  const families::NgramMemory& m = description_;
  const std::size_t heads_each = m.heads.size() / (m.multipliers.size() - 1);
  store::RowExchange exchange = exchange_of(step);
  exchange.begin_request();
  std::size_t asked = 0;
  for (std::size_t row = first; row < std::min(first + kMostTokens, step.rows.size()); ++row) {
    std::uint64_t hash = static_cast<std::uint64_t>(*tokens.inputs[row]) * m.multipliers[0];
    bool ended = false;
    for (std::size_t back = 1; back < m.multipliers.size(); ++back) {
      const float* earlier = ended ? nullptr : tokens.before(row, back);
      const std::uint64_t token =
          earlier != nullptr ? static_cast<std::uint64_t>(*earlier) : m.filler;
      ended = m.ends_at_filler && token == m.filler;
      hash ^= token * m.multipliers[back];
      for (const auto& head : std::span(m.heads).subspan((back - 1) * heads_each, heads_each))
        exchange.set_row(asked++, head.first_row + hash % head.rows);
    }
  }
  exchange.end_request(asked);
  workspace_.store.wake_loader();
}

void NgramMemory::await(const Step& step) const {
  const Stopwatch stopwatch(workspace_.times.waiting_ns);
  const store::RowExchange exchange = exchange_of(step);
  store::Signal& arrivals = workspace_.store.weights().header().arrivals;
  for (std::uint32_t seen = arrivals.count(); !exchange.is_served(); seen = arrivals.count()) {
    arrivals.wait(seen, kCheckInEvery);
    step.check_in();
  }
  if (const auto failure = exchange.failure())
    store::fail_to_read(model_.plan.files.at(failure->file), failure->error_number);
}

void NgramMemory::begin(const Step& step) { ask(step, list_tokens(step), 0); }

// Each lane's key is replaced by what is added to that lane.
void NgramMemory::weigh(const Lanes& lanes, std::size_t row, float* keys, const float* value,
                        float* spare) const {
  const kernels::Kernels& kernels = workspace_.cpu.kernels;
  const std::size_t width = model_.hidden;
  normalise(workspace_, description_.key_norm, keys, lanes.width(), keys);
  normalise(workspace_, description_.query_norm, lanes.rows[row], lanes.width(), spare);
  for (std::size_t at = 0; at < lanes.width(); at += width) {
    const float match =
        kernels.dot(keys + at, spare + at, width) / std::sqrt(static_cast<float>(width));
    const float root = std::copysign(std::sqrt(std::max(std::fabs(match), 1e-6F)), match);
    std::fill_n(keys + at, width, 0.0F);
    kernels.add_scaled(keys + at, value, 1 / (1 + kernels::reference::exp(-root)), width);
  }
}

void NgramMemory::run(const Step& step, const Lanes& lanes) {
  const families::NgramMemory& m = description_;
  const kernels::Kernels& kernels = workspace_.cpu.kernels;
  const History tokens = list_tokens(step);
  const auto [listed, found, keys, values, normed] =
      workspace_.mixer_rows(store::row_widths(m, model_), step.rows.size());
  for (std::size_t first = 0; first < found.count; first += kMostTokens) {
    if (first > 0) ask(step, tokens, first);
    await(step);
    std::copy_n(exchange_of(step).values(0).data(),
                std::min(kMostTokens, found.count - first) * found.width, found[first]);
  }
  workspace_.inputs.set(found);
  project(workspace_, {{m.key, keys.data}, {m.value, values.data}});
  lanes.each_row([&](std::size_t row) {
    tokens.save(row);
    weigh(lanes, row, keys[row], values[row], normed[row]);
    kernels.add_scaled(lanes.rows[row], keys[row], 1, keys.width);
    if (m.convolution)
      normalise(workspace_, m.convolution_norm, keys[row], keys.width, normed[row]);
  });
  if (!m.convolution) return;
  lanes.each_row([&](std::size_t row) {
    convolve(workspace_, *m.convolution, step, normed, row, keys[row]);
    kernels.activate(kernels::Gating::kSilu, keys[row], nullptr, keys.width);
    kernels.add_scaled(lanes.rows[row], keys[row], 1, keys.width);
  });
}

}  // namespace larder::compute
