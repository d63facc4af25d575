#include "services/compute/runtime/dense_stream.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <utility>

#include "services/compute/runtime/stopwatch.h"
#include "shared/base/error.h"

namespace larder::compute {

using store::DenseWindow;

DenseStream::DenseStream(store::Client& store, const program::Program& main,
                         std::span<kernels::Matrix> weights, wire::WorkTimes& times)
    : store_(store), main_(main), weights_(weights), times_(times) {
  const store::WeightLayout& layout = store.weights().layout();
  if (layout.streamed.empty()) return;
  std::uint32_t next = 0;
  for (const program::Section& section : main.sections) {
    store::DenseGroup own = store::multiplied_in(main, section);
    std::erase_if(own, [&](families::WeightId id) { return !layout.streams(id); });
    turns_.push_back({next, !own.empty()});
    if (own.empty()) continue;
    if (own != layout.streamed[next]) {
      base::fail(
          "cannot use the weight segment, as its dense weights stream in other groups; restart the "
          "whole instance");
    }
    for (const families::WeightId id : own)
      weights_[id] = store.weights().plan().dense[id].stored.view(nullptr, nullptr);
    next = (next + 1) % layout.streamed.size();
  }
}

DenseStream::Cycle DenseStream::cycle_of(std::span<const program::Section> loop) const {
  const auto streams = [this](const program::Section& each) { return turn_of(each).is_own; };
  if (const std::uint32_t count = std::ranges::count_if(loop, streams); count > 0)
    return {turn_of(loop.front()).group, count};
  return {0, static_cast<std::uint32_t>(store_.weights().layout().streamed.size())};
}

DenseStream::Held DenseStream::hold(Turn turn, Cycle cycle, const Step& step) {
  assert(held_.empty());
  const std::uint32_t index = ask_from(turn.group, cycle);
  if (!turn.is_own) return {};
  const store::WeightStore& segment = store_.weights();
  store::DenseSlot& slot = segment.header().dense_window.slots[index];
  // A failure from before this step may have been mended since.
  if (slot.failure()) {
    slot.ask_for(turn.group);
    store_.wake_loader();
  }
  await(slot, step);
  held_ = segment.layout().streamed[turn.group];
  for (const families::WeightId id : held_) weights_[id] = segment.streamed_matrix(id, index);
  return Held(*this);
}

// Gives a slot each to this group and those after it, and returns the first's.
std::uint32_t DenseStream::ask_from(std::uint32_t group, Cycle cycle) {
  DenseWindow& window = store_.weights().header().dense_window;
  const std::uint32_t groups = store_.weights().layout().streamed.size();
  const std::uint32_t count = std::min(store_.weights().layout().dense_slots, cycle.count);
  const auto group_at = [&](std::uint32_t ahead) {
    return cycle.first + ((group + groups - cycle.first) % groups + ahead) % cycle.count;
  };
  const auto slot_of = [&](std::uint32_t ahead) -> std::uint32_t {
    const auto is_it = [&](const auto& slot) { return slot.is_for(group_at(ahead)); };
    return std::ranges::find_if(window.slots, is_it) - window.slots.begin();
  };
  std::array<bool, DenseWindow::kSlots + 1> taken{};  // the last stands for no slot
  for (std::uint32_t ahead = 0; ahead < count; ++ahead) taken[slot_of(ahead)] = true;
  const bool asks = taken.back();
  for (std::uint32_t ahead = 0; ahead < count; ++ahead) {
    if (slot_of(ahead) < DenseWindow::kSlots) continue;
    const std::size_t index = std::ranges::find(taken, false) - taken.begin();
    window.slots.at(index).ask_for(group_at(ahead));
    taken[index] = true;
  }
  window.first = group_at(0);
  if (asks) store_.wake_loader();
  return slot_of(0);
}

void DenseStream::await(const store::DenseSlot& slot, const Step& step) {
  const Stopwatch stopwatch(times_.waiting_ns);
  store::Signal& arrivals = store_.weights().header().arrivals;
  for (std::uint32_t seen = arrivals.count(); !slot.is_served(); seen = arrivals.count()) {
    arrivals.wait(seen, Step::kCheckInEvery);
    step.check_in();
  }
  if (const auto failure = slot.failure())
    store::fail_to_read(store_.weights().plan().files.at(failure->file), failure->error_number);
}

void DenseStream::let_go() {
  for (const families::WeightId id : std::exchange(held_, {}))
    weights_[id].data = weights_[id].scales = nullptr;
}

}  // namespace larder::compute
