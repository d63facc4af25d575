// Takes one step at a time through a program, a branch at a time, so that other executors' steps
// can run in between. It owns the program's scratch memory. Only compute's main thread uses it.
#pragma once

#include <functional>

#include "services/compute/runtime/backend.h"
#include "shared/base/error.h"
#include "shared/program/scratch.h"

namespace larder::compute {

// One of the step's rows has overflowed. The others can be run again without it.
class NotFinite : public base::Error {
 public:
  NotFinite(std::size_t step_row, const std::string& where)
      : Error(fmt::format("{} gave a number that is not finite; the checkpoint may be damaged, or "
                          "may need --kv-type f32",
                          where)),
        row(step_row) {}

  std::size_t row;
};

class Executor {
 public:
  using TakeLogits = std::function<void(std::size_t row, std::span<const float> logits)>;
  using TakeHidden = std::function<void(std::size_t first_row, const Rows& hidden)>;

  // Each stage goes to the first of `backends` that runs it. All these must outlive the executor.
  Executor(const program::Track& track, const families::LoadPlan& plan,
           const kernels::Kernels& kernels, std::span<const kernels::Matrix> weights,
           std::span<Backend* const> backends);

  std::size_t most_rows() const { return limits_.rows; }
  Rows input(std::size_t rows);  // the program's

  // Gives up any earlier step. `step` must stay as it is until its last branch.
  void begin(const Step& step);
  // Runs one branch, and returns whether it was the last. By then the step's positions are in their
  // pages, its states are written, and the wanted logits have been handed over in row order. For
  // an MTP head, every row's final hidden state is handed over before them.
  bool advance(const TakeHidden& follow = {}, const TakeLogits& take = {});
  // A whole step of a program that has no tiles. The logits last until the next begin().
  Rows run(const Step& step);

  double share_done() const { return static_cast<double>(next_) / runs_.size(); }

 private:
  ops::Frame frame(std::size_t first, std::size_t count);
  void drop_rows(const program::Section& section);
  void run_tile(const Job& job, const TakeHidden& follow, const TakeLogits& take);

  const program::Program& program_;
  program::Limits limits_;
  const kernels::Kernels& kernels_;
  std::span<const kernels::Matrix> weights_;
  // For each section.
  std::vector<std::vector<std::pair<Backend*, std::span<const program::Stage>>>> runs_;
  program::Scratch scratch_;
  Buffer<std::byte> memory_;

  const Step* step_ = nullptr;
  std::size_t next_ = 0;                  // section
  std::vector<StepRow> rows_;             // those that are left
  std::vector<std::uint32_t> step_rows_;  // and their numbers in the step
  std::atomic<std::size_t> first_overflow_;
};

}  // namespace larder::compute
