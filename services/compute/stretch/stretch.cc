#include "services/compute/stretch/stretch.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/reference/ops.h"

namespace larder::compute {
namespace {

// With so many assignments for each expert, nearly every one is routed to.
constexpr std::size_t kAssignmentsToPrefetchAll = 8;

}  // namespace

Stretch::Stretch(Resources& resources, EngineBackend& engine, Executor& executor, StretchLog& log,
                 Fleet* gpus)
    : resources_(resources),
      executor_(executor),
      log_(log),
      cuts_(resources.programs.main),
      parking_(log.parking(), resources.store.loan(), cuts_.record_bytes),
      passes_(resources, engine, executor, parking_, log, sweep_) {
  if (gpus != nullptr) sweep_.emplace(*gpus, engine);
}

void Stretch::begin(const Step& step, std::size_t chunk_rows) {
  assert(!cuts_.all.empty() && step.rows.size() == log_.rows());
  step_ = &step;
  chunk_ = {.use = step.use, .turn_macs = step.turn_macs, .check_in = step.check_in};
  in_chunk_ = in_passes_ = false;
  leave_gpu();
  if (sweep_) sweep_->unpin();
  last_leg_chunks_ = 0;
  const auto work = log_.work_for(step.rows, cuts_.all.size());
  has_work_ = work && work->cuts == cuts_.hash && work->loan == parking_.loan_id() &&
              work->chunk_rows <= executor_.most_rows();
  if (chunk_rows <= std::ranges::max(step.rows, {}, &StepRow::later_in_span).later_in_span)
    chunk_rows = executor_.most_rows();
  parking_.set_size(step.rows.size(),
                    has_work_ ? work->chunk_rows : std::min(chunk_rows, step.rows.size()));
  cut_into_chunks();
  if (has_work_) {
    if (await_parking() && log_.cursor().in_experts) begin_passes();
    return;
  }
  log_.forget_work();
  parking_.borrow();
}

// None ends among rows that see each other.
void Stretch::cut_into_chunks() {
  starts_ = {0};
  while (starts_.back() < step_->rows.size()) {
    std::size_t end = std::min(starts_.back() + parking_.chunk_rows(), step_->rows.size());
    while (step_->rows[end - 1].later_in_span > 0) --end;
    assert(end > starts_.back());
    starts_.push_back(end);
  }
}

std::size_t Stretch::most_rows() const {
  const std::size_t chunk = executor_.most_rows(), chunks = parking_.most_records() / chunk;
  return chunks > 1 ? (chunks - 1) * chunk : 0;
}

void Stretch::begin_passes() {
  passes_.begin(*step_, cuts_.all[log_.cursor().leg]);
  in_passes_ = true;
}

bool Stretch::await_parking() {
  const Stopwatch stopwatch(resources_.times.waiting_ns);
  if (!parking_.await(Step::kCheckInEvery)) return false;
  if (!std::exchange(has_work_, true))
    log_.begin_work(step_->rows, {cuts_.hash, parking_.loan_id(), parking_.chunk_rows()});
  return true;
}

std::size_t Stretch::next_chunk() const {
  return log_.cursor().leg == cuts_.all.size() ? last_leg_chunks_ : log_.cursor().done;
}

void Stretch::move_rows(Move move, std::size_t cut) const {
  const Job job = executor_.job();
  std::span parked = cuts_.all[cut].parked;
  const ops::Normalise* norm = move == Move::kFetch ? cuts_.all[cut].norm : nullptr;
  if (move == Move::kPark) parked = parked.first(parked.size() - 1);  // the sum is still to come
  resources_.cpu.each_row(
      job.step_rows.size(), cuts_.record_bytes / sizeof(float), [&](std::size_t row) {
        std::byte* record = parking_.record(cut, first_row_ + job.step_rows[row]);
        for (const auto& [buffer, offset, bytes] : parked) {
          std::byte* own = job.frame.scratch + job.frame.places[buffer].offset + row * bytes;
          move == Move::kPark ? std::memcpy(record + offset, own, bytes)
                              : std::memcpy(own, record + offset, bytes);
        }
        if (norm != nullptr) kernels::reference::define(*norm, job.frame, row);
      });
}

void Stretch::prefetch(const program::Cut& cut) const {
  std::vector<std::uint32_t> all(resources_.model.plan.layers[cut.op->layer].experts.size());
  if (!step_->prefetches || cut.has_dropped_rows ||
      step_->rows.size() * cut.op->top_k < kAssignmentsToPrefetchAll * all.size())
    return;
  std::iota(all.begin(), all.end(), 0);
  resources_.store.prefetch(cut.op->layer, all, step_->use);
}

// To its ops, a chunk is a step of its own, which gets its state from the chunk before.
void Stretch::begin_chunk() {
  const std::size_t leg = log_.cursor().leg, chunk = next_chunk();
  first_row_ = starts_[chunk];
  const std::size_t count = starts_[chunk + 1] - first_row_;
  const auto state_after = [this](std::size_t index) {
    std::byte* planned = step_->rows[starts_[index + 1] - 1].state_after;
    return planned != nullptr ? planned : log_.state_after(index);
  };
  chunk_.rows.assign(&step_->rows[first_row_], &step_->rows[first_row_] + count);
  for (StepRow& row : chunk_.rows) {
    assert(row.earlier_rows >= first_row_);
    row.earlier_rows -= first_row_;
    if (chunk > 0) row.state_before = state_after(chunk - 1);
  }
  chunk_.rows.back().state_after = state_after(chunk);

  Executor::Leg stages{.repeats = chunk + 1 < chunks()};
  if (leg > 0) stages.first = cuts_.all[leg - 1].stage;
  if (leg < cuts_.all.size()) stages.end = cuts_.all[leg].stage;
  executor_.begin(chunk_, stages);
  if (leg > 0) move_rows(Move::kFetch, leg - 1);
  if (sweep_ && leg < cuts_.all.size() && !cuts_.all[leg].has_dropped_rows)
    sweep_->expect(cuts_.all[leg].op->layer, step_->rows.size());
  // No sooner, or decode steps would evict them unused.
  if (leg < cuts_.all.size() && chunk + 1 == chunks()) prefetch(cuts_.all[leg]);
}

void Stretch::end_chunk() {
  StretchLog::Cursor cursor = log_.cursor();
  if (cursor.leg == cuts_.all.size()) {
    ++last_leg_chunks_;
    return;
  }
  move_rows(Move::kPark, cursor.leg);
  if (++cursor.done == chunks()) cursor = {.leg = cursor.leg, .in_experts = true};
  log_.move_to(cursor);
}

bool Stretch::advance(const Follow& follow, const Executor::TakeLogits& take) {
  if (!parking_.is_ready() && !await_parking()) return false;
  if (log_.cursor().in_experts) {
    if (!in_passes_) begin_passes();
    passes_.advance();
    in_passes_ = log_.cursor().in_experts;
    return false;
  }
  if (!in_chunk_) begin_chunk();
  in_chunk_ = !executor_.advance(
      [&](std::size_t first, const Rows& hidden) { follow(chunk_, first, hidden); },
      [&](std::size_t row, std::span<const float> logits) { take(first_row_ + row, logits); });
  if (!in_chunk_) end_chunk();
  return last_leg_chunks_ == chunks();
}

// Each row is taken to pick its experts at random.
double Stretch::uncached_bytes() const {
  const store::WeightStore& weights = resources_.store.weights();
  double bytes = 0;
  for (std::size_t i = 0; const store::SizeClass& size : weights.experts().size_classes()) {
    const std::uint64_t slots = std::min<std::uint64_t>(weights.header().slots[i++], size.experts);
    bytes += static_cast<double>((size.experts - slots) * size.slot_bytes);
  }
  return bytes;
}

std::size_t Stretch::rows_read_within(double seconds) const {
  const double bytes = seconds * resources_.store.weights().disk_bytes_per_second();
  if (uncached_bytes() <= bytes) return SIZE_MAX;
  const families::LoadPlan& plan = resources_.model.plan;
  const double picked = static_cast<double>(largest_top_k(plan)) / most_experts(plan);
  return std::max(std::log1p(-bytes / uncached_bytes()) / std::log1p(-picked), 1.0);
}

Reach Stretch::reach() const {
  if (!has_work_) return {};
  const StretchLog::Cursor cursor = log_.cursor();
  const auto cuts = static_cast<double>(cuts_.all.size());
  if (cursor.leg == cuts_.all.size()) return {.layers = 1};
  return {cursor.leg / cuts, 1 / cuts, cursor.in_experts ? parking_.rows() : starts_[cursor.done],
          in_passes_ ? passes_.share_done() : 0};
}

}  // namespace larder::compute
