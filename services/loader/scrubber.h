// Checks the weights in RAM against their checksums, over and over, and repairs those that differ
// from the disk. While it does, the segment's damage count is odd, so compute ends and its
// successor waits. The loader service owns it, and runs it on the thread that polls the drives,
// which alone writes the weights.
//
// Its units are the dense batches, and then the experts.
#pragma once

#include <cstdint>
#include <future>
#include <map>
#include <optional>
#include <string>

#include "services/loader/dense_placer.h"
#include "services/loader/expert_cache.h"

namespace larder::loader {

class Scrubber {
 public:
  Scrubber(const store::WeightStore& weights, ExpertCache& cache, const Drives& drives,
           const kernels::Kernels& kernels, policy::Clock::duration read_timeout);

  // Takes no more than its share of the time. Returns whether it has more to do within moments.
  bool advance();

  // Why a damaged weight cannot be repaired, as store::ReadFailure has it.
  std::optional<int> fault() const { return fault_; }

  bool may_be_stuck() const { return reading_.valid() || !hung_.empty(); }

 private:
  using Bytes = std::vector<std::byte>;

  std::uint64_t units() const { return placer_.batches() + weights_.experts().size(); }
  std::string name_of(std::uint64_t unit) const;
  bool is_intact(std::uint64_t unit) const;
  void check(std::uint64_t unit);
  void check_next();
  bool repair(std::uint64_t unit);
  std::vector<Copies::Copy> sources(const checkpoint::FileRange& range) const;
  bool fetch(const checkpoint::FileRange& range, std::optional<Bytes>& bytes);
  void mend();

  const store::WeightStore& weights_;
  ExpertCache& cache_;
  const Drives& drives_;
  DensePlacer placer_;
  store::Damage& damage_;

  std::uint64_t next_ = 0;
  std::int64_t pass_began_s_ = 0;
  bool is_first_pass_ = true;
  policy::Clock::time_point last_turn_ = policy::Clock::now(), next_pass_ = last_turn_;
  std::chrono::duration<double> credit_{};

  bool is_repaired_ = false;  // the unit that the segment names
  std::uint64_t left_to_search_ = 0;
  policy::Clock::time_point search_until_, next_repair_;
  std::optional<int> fault_;

  // A dense batch is read on a thread of its own, a range from a copy at a time.
  std::optional<Bytes> numbers_, scales_;
  std::size_t attempts_ = 0;
  Copies::Copy source_;
  std::future<std::optional<Bytes>> reading_;       // empty if they are damaged
  std::map<std::size_t, decltype(reading_)> hung_;  // by drive
  policy::Clock::duration timeout_;
  policy::Clock::time_point give_up_;
};

}  // namespace larder::loader
