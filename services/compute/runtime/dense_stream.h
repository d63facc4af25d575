// Has the dense weights that stream in RAM while their section runs, and reads the next ones ahead.
// It remembers nothing between two holds, so executors may take turns at any layers. Only compute's
// main thread uses it.
#pragma once

#include <span>
#include <vector>

#include "services/compute/runtime/step.h"
#include "shared/program/program.h"
#include "shared/wire/messages.h"

namespace larder::compute {

class DenseStream {
 public:
  // While it lives, the section's weights may be used. No other section's may be held meanwhile.
  class [[nodiscard]] Held {
   public:
    Held() = default;
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() {
      if (stream_ != nullptr) stream_->let_go();
    }

   private:
    friend DenseStream;
    explicit Held(DenseStream& stream) : stream_(&stream) {}

    DenseStream* stream_ = nullptr;
  };

  // Of `weights`, it keeps those that stream: they have no data unless they are held. All these
  // must outlive it.
  DenseStream(store::Client& store, const program::Program& main,
              std::span<kernels::Matrix> weights, wire::WorkTimes& times);

  // For every section that is run, also one whose weights are resident. It checks in with the step
  // while it waits, and throws, naming the file, if a read fails. `loop` has the sections that will
  // be run again at once, this one among them, or none if the step goes on through the program.
  Held hold(const program::Program& program, const program::Section& section, const Step& step,
            std::span<const program::Section> loop) {
    if (turns_.empty() || &program != &main_) return {};
    return hold(turn_of(section), cycle_of(loop), step);
  }

 private:
  struct Turn {
    std::uint32_t group = 0;  // the section's own, or else the next that is needed
    bool is_own = false;
  };

  // Consecutive groups, of which the first is needed again after the last.
  struct Cycle {
    std::uint32_t first = 0, count = 0;
  };

  Turn turn_of(const program::Section& section) const {
    return turns_[&section - main_.sections.data()];
  }
  Cycle cycle_of(std::span<const program::Section> loop) const;
  Held hold(Turn turn, Cycle cycle, const Step& step);
  std::uint32_t ask_from(std::uint32_t group, Cycle cycle);
  void await(const store::DenseSlot& slot, const Step& step);
  void let_go();

  store::Client& store_;
  const program::Program& main_;
  std::span<kernels::Matrix> weights_;
  wire::WorkTimes& times_;
  std::vector<Turn> turns_;  // for each section; none if nothing streams
  std::span<const families::WeightId> held_;
};

}  // namespace larder::compute
