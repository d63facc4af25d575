// Drafts with the model's MTP head: its likeliest token, and then the one that it expects after
// that. The head attends to every earlier position, so it follows each step, drafting or not.
#pragma once

#include <functional>
#include <vector>

#include "services/compute/drafts/drafter.h"
#include "services/compute/runtime/executor.h"

namespace larder::compute {

class HeadDrafter : public Drafter {
 public:
  using TrailOf = std::function<Trail&(std::size_t row)>;

  // `check_in` is a Step's. It drafts for no more than `most_subjects` at a time.
  HeadDrafter(Executor& head, const kernels::Kernels& kernels, std::size_t most_subjects,
              std::function<void()> check_in);

  // `hidden` is the model's, for the step's rows from `first`. Before the step commits.
  void follow(const Step& step, std::size_t first, const Rows& hidden, const TrailOf& trail_of);

  void propose(std::span<const Subject> subjects, double price) override;

 private:
  void start(const Subject& subject, double price);
  void draft_one_each(double price);

  Executor& head_;
  const kernels::Kernels& kernels_;
  std::size_t most_subjects_;
  Step step_;
  std::vector<const Subject*> subjects_;  // of the step's rows
};

}  // namespace larder::compute
