// All the GPUs. A thread opens them in the background while the CPU serves. One that fails is freed
// and stays off. The VRAM tier owns it, and compute's main thread makes every call.
#pragma once

#include <future>
#include <thread>

#include "services/compute/gpu/gpu.h"
#include "shared/wire/messages.h"

namespace larder::compute::gpu {

class Fleet {
 public:
  Fleet(Plan plan, Options options, Source& source);
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;
  ~Fleet();

  // Takes over the devices once they are open. Returns whether they are.
  bool adopt();

  const Plan& plan() const { return plan_; }
  const Options& options() const { return options_; }
  Source& source() const { return source_; }

  std::size_t size() const { return members_.size(); }
  Gpu* at(std::size_t index) const { return members_[index].gpu.get(); }  // null while it is off
  wire::GpuStatus& status(std::size_t index) { return members_[index].status; }
  void report(std::vector<wire::GpuStatus>& statuses) const;

  // Calls work(gpu). False if the device was off, or has just failed.
  template <typename Work>
  bool attempt(std::size_t index, Work work) {
    if (at(index) == nullptr) return false;
    try {
      work(*at(index));
      return true;
    } catch (const cuda::Error& error) {
      drop(index, error.what());
      return false;
    }
  }

  // Each device's tasks join its one batch, on the same inputs, until collect(). That returns
  // whether the device lasted; if not, none of its results counts.
  void forget_batches();
  void run(std::size_t index, const cuda::Inputs& inputs, const cuda::Bundle& bundle,
           std::span<const cuda::Task> tasks);
  void close_batches();
  bool collect(std::size_t index);

 private:
  struct Member {
    std::unique_ptr<Gpu> gpu;
    wire::GpuStatus status;
  };

  std::vector<Member> open_all(const std::stop_token& stop) const;
  void drop(std::size_t index, const std::string& reason);

  const Plan plan_;
  const Options options_;
  Source& source_;
  std::vector<Member> members_;
  std::future<std::vector<Member>> opened_;
  std::jthread opener_;
};

}  // namespace larder::compute::gpu
