#include "services/compute/runtime/executor.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace larder::compute {

Executor::Executor(const program::Track& track, const families::LoadPlan& plan,
                   const kernels::Kernels& kernels, std::span<const kernels::Matrix> weights,
                   std::span<Backend* const> backends)
    : program_(track.program),
      limits_(track.limits),
      kernels_(kernels),
      weights_(weights),
      scratch_(program_, limits_),
      memory_(scratch_.bytes) {
  std::vector<const program::Device*> devices;
  for (const Backend* backend : backends) devices.push_back(&backend->device());
  for (const program::Section& section : program_.sections) {
    runs_.emplace_back();
    for (const auto& [device, stages] : program::place(program_, section, plan, devices))
      runs_.back().emplace_back(backends[std::ranges::find(devices, device) - devices.begin()],
                                stages);
  }
  rows_.reserve(limits_.rows);
  step_rows_.reserve(limits_.rows);
}

ops::Frame Executor::frame(std::size_t first, std::size_t count) {
  return {kernels_,        weights_,        limits_.slots,
          scratch_.places, memory_.data(),  std::span(rows_).subspan(first, count),
          first,           &first_overflow_};
}

Rows Executor::input(std::size_t rows) {
  assert(rows <= limits_.rows);
  Rows input = frame(0, 0).view(program_.input);
  input.count = rows;
  return input;
}

void Executor::begin(const Step& step) {
  assert(!step.rows.empty() && step.rows.size() <= limits_.rows);
  step_ = &step;
  next_ = 0;
  first_overflow_ = SIZE_MAX;
  rows_ = step.rows;
  step_rows_.resize(rows_.size());
  std::iota(step_rows_.begin(), step_rows_.end(), 0);
}

void Executor::drop_rows(const program::Section& section) {
  assert(rows_.size() == step_->rows.size());
  const auto is_unwanted = [](const StepRow& row) { return !row.wants_logits; };
  if (std::erase_if(rows_, is_unwanted) == 0) return;
  std::erase_if(step_rows_, [&](std::uint32_t row) { return is_unwanted(step_->rows[row]); });
  for (std::size_t id = 0; id < program_.buffers.size(); ++id) {
    const program::Buffer& buffer = program_.buffers[id];
    if (buffer.first_stage >= section.first_stage || buffer.last_stage < section.first_stage)
      continue;
    const std::size_t bytes = scratch_.places[id].row_bytes;
    std::byte* start = memory_.data() + scratch_.places[id].offset;
    for (std::size_t i = 0; i < step_rows_.size(); ++i)
      std::memmove(start + i * bytes, start + step_rows_[i] * bytes, bytes);
  }
}

void Executor::run_tile(const Job& job, const TakeHidden& follow, const TakeLogits& take) {
  using enum program::Section::Result;
  const program::Section& section = program_.sections[next_];
  for (const auto& [backend, stages] : runs_[next_]) backend->run(stages, job);
  if (first_overflow_ != SIZE_MAX) {
    throw NotFinite(step_rows_[first_overflow_], section.result == kLogits
                                                     ? "the output layer"
                                                     : fmt::format("layer {}", section.layer));
  }
  const Rows output = job.frame.view(section.output);
  if (section.result == kHidden && follow) follow(job.frame.first_row, output);
  for (std::size_t i = 0; section.result == kLogits && take && i < output.count; ++i)
    take(job.step_rows[i], output.row(i));
}

bool Executor::advance(const TakeHidden& follow, const TakeLogits& take) {
  for (bool ended = false; !ended; ++next_) {
    const program::Section& section = program_.sections.at(next_);
    if (section.drops_rows) drop_rows(section);
    const program::Limits limits = program::within_tile(limits_, section.tile_rows);
    for (std::size_t first = 0; first < rows_.size(); first += limits.rows) {
      if (first > 0) step_->check_in();
      const std::size_t count = std::min(limits.rows, rows_.size() - first);
      run_tile({frame(first, count), limits, *step_, std::span(step_rows_).subspan(first, count)},
               follow, take);
    }
    ended = section.ends_branch;
  }
  return next_ == runs_.size();
}

Rows Executor::run(const Step& step) {
  assert(program_.sections.back().tile_rows == 0);
  begin(step);
  while (!advance()) {
  }
  return frame(0, rows_.size()).view(program_.sections.back().output);
}

}  // namespace larder::compute
