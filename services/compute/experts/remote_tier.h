// Runs experts on workers: those that are in no memory here, with one message to each worker and
// one back. What a worker does not deliver goes back into the lease.
#pragma once

#include <deque>
#include <vector>

#include "services/compute/experts/tier.h"
#include "services/compute/experts/worker_link.h"

namespace larder::compute {

class RemoteTier final : public Tier {
 public:
  RemoteTier(Resources& resources, const base::Workers& workers);
  RemoteTier(const RemoteTier&) = delete;
  RemoteTier& operator=(const RemoteTier&) = delete;
  ~RemoteTier() override { resources_.store.set_on_worker({}); }

  void start(const ExpertTask& task) override;
  void finish(const ExpertTask& task) override;

  // Between a step's branches, and while there is no work.
  void tend();
  void report(std::vector<wire::WorkerStatus>& statuses) const;

 private:
  struct Sent {
    WorkerLink* link;
    std::uint32_t first_expert;  // of its share
  };

  WorkerLink* worker_for(std::uint32_t layer, std::uint32_t expert, store::Use use);
  Rows gather_inputs(const Rows& all, wire::Job& job);
  policy::Clock::duration local_time(const wire::Job& job, std::uint32_t first_expert) const;

  Resources& resources_;
  Buffer<float> inputs_;
  std::vector<std::uint32_t> places_;
  std::deque<WorkerLink> links_;
  std::vector<Sent> sent_;
};

}  // namespace larder::compute
