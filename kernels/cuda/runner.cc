#include "kernels/cuda/runner.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace larder::kernels::cuda {
namespace {

void grow(std::size_t& size, std::size_t needed) { size = std::max(size, needed); }

// No prepared form is larger than the padded floats.
std::size_t padded_floats(std::size_t tokens, std::size_t columns) {
  return tokens * aligned(columns, kFloatStepColumns);
}

std::size_t float_bytes(std::size_t floats) { return aligned(floats * sizeof(float)); }

}  // namespace

void Runner::Limits::allow(const Bundle& bundle, std::size_t tokens, std::size_t assigned) {
  grow(input_floats, padded_floats(tokens, bundle.input_columns()));
  grow(assignments, assigned);
  grow(gated_floats, padded_floats(assigned, bundle.gate.rows));
  grow(output_floats, assigned * bundle.down.rows);
}

// At worst each assignment is a run of its own: one Job, and one row number padded to a Job.
std::size_t Runner::Limits::table_bytes() const { return aligned(assignments * 2 * sizeof(Job)); }

std::size_t Runner::Limits::device_bytes() const {
  return 2 * (float_bytes(input_floats) + float_bytes(gated_floats)) + float_bytes(output_floats) +
         table_bytes();
}

Runner::Runner(Device& device, const Limits& limits, std::byte* memory)
    : device_(device), limits_(limits) {
  limits_.return_floats = std::min(limits.return_floats, limits.output_floats);
  const auto take = [&memory](std::size_t floats) {
    return std::exchange(memory, memory + float_bytes(floats));
  };
  floats_ = reinterpret_cast<float*>(take(limits.input_floats));
  prepared_.bytes = take(limits.input_floats);
  gated_ = reinterpret_cast<float*>(take(limits.gated_floats));
  gated_prepared_ = take(limits.gated_floats);
  output_ = reinterpret_cast<float*>(take(limits.output_floats));
  table_ = memory;
  host_table_ = device.allocate_on_host(limits.table_bytes());
  returned_ = reinterpret_cast<float*>(device.allocate_on_host(float_bytes(limits_.return_floats)));
  deliveries_.reserve(limits.assignments);
}

void Runner::begin(const Inputs& inputs) {
  if (padded_floats(inputs.tokens, inputs.columns) > limits_.input_floats)
    throw Error("a batch has more inputs than were allowed for");
  if (std::exchange(state_, State::kOpen) != State::kIdle) device_.wait(Queue::kWork);
  inputs_ = {floats_, inputs.tokens, inputs.columns};
  prepared_.type.reset();
  table_end_ = assignments_ = output_end_ = 0;
  deliveries_.clear();
  device_.copy(Queue::kWork, floats_, inputs.values,
               inputs.tokens * inputs.columns * sizeof(float));
}

Products Runner::describe(const Bundle& bundle, std::span<const Task> tasks,
                          std::size_t assignments) {
  const std::size_t rows_at = table_end_ + tasks.size() * sizeof(Job);
  Products products{.jobs = reinterpret_cast<const Job*>(table_ + table_end_),
                    .job_count = static_cast<std::uint32_t>(tasks.size()),
                    .input_rows = reinterpret_cast<const std::uint32_t*>(table_ + rows_at)};
  auto* job = reinterpret_cast<Job*>(host_table_ + table_end_);
  auto* rows = reinterpret_cast<std::uint32_t*>(host_table_ + rows_at);
  std::uint32_t first = 0;
  for (const Task& task : tasks) {
    const auto tokens = static_cast<std::uint32_t>(task.rows.size());
    *job++ = {task.bundle, first, tokens};
    std::ranges::copy(task.rows, rows + first);
    first += tokens;
    products.most_tokens = std::max(products.most_tokens, tokens);
    deliveries_.push_back({task.results, task.rows.size() * bundle.down.rows});
  }
  const std::size_t end = rows_at + assignments * sizeof(std::uint32_t);
  assert(end <= limits_.table_bytes());
  device_.copy(Queue::kWork, table_ + table_end_, host_table_ + table_end_, end - table_end_);
  table_end_ = aligned(end, sizeof(Job));
  return products;
}

void Runner::multiply(Products products, const Inputs& inputs, Prepared& prepared) {
  const ActivationType type = info(products.matrices[0].type).activations;
  if (std::exchange(prepared.type, type) != type) {
    device_.prepare({type, inputs.values, static_cast<std::uint32_t>(inputs.tokens),
                     static_cast<std::uint32_t>(inputs.columns), prepared.bytes});
  }
  products.inputs = prepared.bytes;
  products.input_type = type;
  products.input_stride = prepared_bytes(type, inputs.columns);
  device_.multiply(products);
}

void Runner::run(const Bundle& bundle, std::span<const Task> tasks) {
  std::size_t assignments = 0;
  for (const Task& task : tasks) {
    if (task.rows.empty() || std::ranges::max(task.rows) >= inputs_.tokens)
      throw Error("a task needs rows, and only those that the inputs have");
    assignments += task.rows.size();
  }
  if (state_ != State::kOpen || bundle.input_columns() != inputs_.columns)
    throw Error("a run needs an open batch, as wide as its weights");
  assignments_ += assignments;
  if (assignments_ > limits_.assignments ||
      padded_floats(assignments, bundle.gate.rows) > limits_.gated_floats ||
      output_end_ + assignments * bundle.down.rows > limits_.output_floats) {
    throw Error("a batch has more tasks than were allowed for");
  }

  Products last = describe(bundle, tasks, assignments);
  Products first = last;
  last.matrices[0] = bundle.down;
  last.output = output_ + std::exchange(output_end_, output_end_ + assignments * bundle.down.rows);
  if (!bundle.is_gated()) return multiply(last, inputs_, prepared_);

  first.output = gated_;
  first.gating = bundle.gating;
  first.matrices[0] = bundle.up;
  if (bundle.up.type == bundle.gate.type) {
    first.matrix_count = 2;
  } else {
    multiply(first, inputs_, prepared_);
  }
  first.matrices[first.matrix_count - 1] = bundle.gate;
  first.gates = true;
  multiply(first, inputs_, prepared_);

  Prepared gated{gated_prepared_};
  last.input_rows = nullptr;
  multiply(last, {gated_, assignments, bundle.gate.rows}, gated);
}

void Runner::fetch(std::size_t first) {
  device_.copy(Queue::kWork, returned_, output_ + first,
               std::min(limits_.return_floats, output_end_ - first) * sizeof(float));
}

void Runner::close() {
  if (state_ != State::kOpen) return;
  state_ = State::kClosed;
  if (output_end_ > 0) fetch(0);
}

void Runner::collect() {
  if (state_ == State::kIdle) return;
  close();
  device_.wait(Queue::kWork);
  std::size_t first = 0;  // of the floats that have come back
  std::size_t at = 0;
  for (auto [to, floats] : deliveries_) {
    while (floats > 0) {
      if (at == first + limits_.return_floats) {
        fetch(first = at);
        device_.wait(Queue::kWork);
      }
      const std::size_t count = std::min(floats, first + limits_.return_floats - at);
      to = std::copy_n(returned_ + (at - first), count, to);
      floats -= count;
      at += count;
    }
  }
  state_ = State::kIdle;
}

}  // namespace larder::kernels::cuda
