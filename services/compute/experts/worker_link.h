// The line to one expert worker, and whether it is fit for work. It is asked to join again and
// again, which also shows that it is alive. It owns a socket, so one thread uses it.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "shared/families/share.h"
#include "shared/policy/patience.h"
#include "shared/store/client.h"

namespace larder::compute {

class WorkerLink {
 public:
  WorkerLink(const std::string& address, const std::optional<wire::Key>& key,
             const families::Model& model, const store::WeightStore& weights,
             std::uint32_t most_rows);

  // Between jobs, a few times a second.
  void tend();

  bool takes(store::Use use) const { return takes_[static_cast<std::size_t>(use)]; }
  // Only while it takes work.
  families::HeldExperts held(std::size_t layer) const {
    return families::held_experts(model_, layer, share_);
  }

  // To be filled in, but for its serial and identity, and sent.
  wire::Job& job() { return std::get<wire::Job>(job_); }
  void send_job();

  // The job's outputs, which have `bytes` and last until the next call; or else nothing, in good
  // time. The layer's wait began at `start`, and its work would take `local` here. `check_in` is
  // called while it waits.
  std::optional<wire::FloatBytes> collect(std::uint64_t bytes, policy::Clock::time_point start,
                                          policy::Clock::duration local,
                                          const std::function<void()>& check_in);

  const wire::WorkerStatus& status() const { return status_; }

 private:
  std::optional<wire::Results> receive(std::chrono::milliseconds timeout);
  void meet(const wire::Welcome& welcome);
  std::optional<std::string> objection(const wire::Welcome& welcome);
  void turn_off(const std::string& reason);

  const families::Model& model_;
  const store::WeightStore& weights_;
  std::uint32_t most_rows_;
  wire::Client socket_;
  wire::WorkerStatus status_;
  base::Share share_;
  std::optional<std::uint64_t> identity_;  // of this model's experts in that share
  std::uint64_t serial_ = 0;
  wire::Message job_ = wire::Job{};

  std::optional<std::uint64_t> open_join_;  // its serial
  policy::Clock::time_point next_join_;
  policy::Clock::time_point give_up_ = policy::Clock::now() + kLongestSilence;

  // For each store::Use: a slow network may suit decode, and not prefill.
  std::array<policy::Patience, 2> patience_;
  std::array<bool, 2> takes_{};

  static constexpr std::chrono::seconds kLongestSilence{3};
};

}  // namespace larder::compute
