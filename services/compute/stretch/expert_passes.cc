#include "services/compute/stretch/expert_passes.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/reference/ops.h"

namespace larder::compute {

ExpertPasses::ExpertPasses(Resources& resources, EngineBackend& engine, Executor& executor,
                           const Parking& parking, StretchLog& log)
    : resources_(resources),
      engine_(engine),
      executor_(executor),
      parking_(parking),
      log_(log),
      places_(resources.programs.main.buffers.size()),
      routing_(0, most_experts(resources.model.plan)),
      input_rows_(executor.most_rows()),
      pass_routing_(executor.most_rows(), most_experts(resources.model.plan)) {
  std::iota(input_rows_.begin(), input_rows_.end(), 0);
}

// It has one row.
ops::Frame ExpertPasses::frame_of(std::byte* record) const {
  return {resources_.cpu.kernels,         resources_.weights, resources_.slots, places_, record,
          std::span(step_->rows).first(1)};
}

void ExpertPasses::begin(const Step& step, const program::Cut& cut) {
  step_ = &step;
  cut_ = &cut;
  for (const auto& [buffer, offset, bytes] : cut.parked) places_[buffer] = {offset, bytes, bytes};
  records_.clear();
  ids_.clear();
  for (std::size_t row = 0; row < step.rows.size(); ++row) {
    if (cut.has_dropped_rows && !step.rows[row].wants_logits) continue;
    records_.push_back(parking_.record(log_.cursor().leg, row));
    const std::span ids = frame_of(records_.back()).row<std::uint32_t>(cut.op->ids, 0);
    ids_.insert(ids_.end(), ids.begin(), ids.end());
  }
  routing_.sort({ids_.data(), records_.size(), cut.op->ids.width},
                resources_.model.plan.layers[cut.op->layer].experts.size());
  assignments_ = 0;
  for (const std::uint32_t expert : routing_.experts())
    assignments_ += routing_.rows_of(expert).size();
}

double ExpertPasses::share_done() const {
  return log_.cursor().done / std::max<double>(assignments_, 1);
}

// Whole experts, as many as fit, or else an even part of one. It gives the pass's experts, followed
// by all the later ones.
std::span<const std::uint32_t> ExpertPasses::plan_pass(std::size_t first_place) {
  const std::span all = routing_.experts();
  const auto first = std::prev(std::ranges::upper_bound(
      all, first_place, {}, [this](std::uint32_t id) { return routing_.first_place(id); }));
  const std::size_t room = parking_.chunk_rows(), top_k = cut_->op->ids.width;
  pass_.clear();
  counts_.clear();
  for (auto expert = first; expert != all.end(); ++expert) {
    std::span rows = routing_.rows_of(*expert);
    if (expert == first) rows = rows.subspan(first_place - routing_.first_place(*expert));
    const bool fits = pass_.size() + rows.size() <= room;
    if (!fits && expert != first) break;
    if (!fits) rows = rows.first(base::divide_up(rows.size(), base::divide_up(rows.size(), room)));
    for (const std::uint32_t row : rows) {
      const std::span ids = std::span(ids_).subspan(row * top_k, top_k);
      const auto index = static_cast<std::uint32_t>(std::ranges::find(ids, *expert) - ids.begin());
      pass_.push_back({records_[row], row, index});
    }
    counts_.push_back(rows.size());
    if (!fits) break;
  }
  const std::span<const std::uint32_t> coming(first, all.end());
  pass_routing_.assign(coming.first(counts_.size()), counts_,
                       std::span(input_rows_).first(pass_.size()));
  return coming;
}

void ExpertPasses::restore_sums() const {
  const program::Cut::Parked& sum = cut_->sum();
  for (std::size_t i = 0; i < pass_.size(); ++i)
    std::memcpy(pass_[i].record + sum.offset, parking_.spare(log_.cursor().leg, i), sum.bytes);
}

// The sums are copied aside, for a successor that finds them half added to.
void ExpertPasses::gather(const Rows& inputs) const {
  const Stopwatch stopwatch(resources_.times.experts_ns);
  const program::Cut::Parked& sum = cut_->sum();
  const std::size_t leg = log_.cursor().leg;
  const ops::Normalise* norm = cut_->op->hidden.empty() ? cut_->norm : nullptr;
  resources_.cpu.each_row(pass_.size(), 2 * inputs.width, [&](std::size_t i) {
    const ops::Frame frame = frame_of(pass_[i].record);
    if (norm != nullptr) {
      kernels::reference::normalise(frame, norm->norm, frame.row(norm->input, 0), inputs[i]);
    } else {
      std::ranges::copy(frame.row(cut_->op->input, 0), inputs[i]);
    }
    std::memcpy(parking_.spare(leg, i), pass_[i].record + sum.offset, sum.bytes);
  });
}

// One task has all of a row's assignments, and so adds them in order.
void ExpertPasses::add(const Rows& results) const {
  const Stopwatch stopwatch(resources_.times.experts_ns);
  const std::size_t tasks = std::min(4 * resources_.cpu.threads.size(),
                                     pass_.size() * results.width / Cpu::kLeastTaskFloats + 1);
  resources_.cpu.threads.run(tasks, [&](std::size_t task, std::size_t) {
    for (std::size_t i = 0; i < pass_.size(); ++i) {
      if (pass_[i].row % tasks != task) continue;
      kernels::reference::add_expert(*cut_->op, frame_of(pass_[i].record), 0, pass_[i].index,
                                     results[i]);
    }
  });
}

void ExpertPasses::advance() {
  StretchLog::Cursor cursor = log_.cursor();
  if (cursor.done < assignments_) {
    const std::span coming = plan_pass(cursor.done);
    if (std::exchange(cursor.is_adding, false)) {
      restore_sums();
      log_.move_to(cursor);
    }
    const Job job = executor_.spare_job(*step_, pass_.size());
    gather(job.frame.view(cut_->op->input));
    const Rows results =
        engine_.run_pass(resources_.programs.main.stages[cut_->stage], job, pass_routing_, coming);
    log_.move_to({cursor.done, cursor.leg, true, true});
    add(results);
    cursor.done += pass_.size();
  }
  if (cursor.done == assignments_) cursor = {.leg = static_cast<std::uint16_t>(cursor.leg + 1)};
  log_.move_to(cursor);
}

}  // namespace larder::compute
