// A fixed number of shares, which threads hold for a while. They are served in the order that they
// asked, so one that needs all the shares is not starved.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace larder::gateway::media {

class Shares {
 public:
  explicit Shares(unsigned count) : free_(count) {}

  class Held {
   public:
    // Blocks until it has them.
    Held(Shares& shares, unsigned count) : shares_(shares), count_(count) {
      std::unique_lock lock(shares.mutex_);
      const std::uint64_t ticket = shares.tickets_++;
      shares.changed_.wait(lock, [&] { return shares.served_ == ticket && shares.free_ >= count; });
      shares.free_ -= count;
      ++shares.served_;
      shares.changed_.notify_all();
    }
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() {
      const std::lock_guard lock(shares_.mutex_);
      shares_.free_ += count_;
      shares_.changed_.notify_all();
    }

   private:
    Shares& shares_;
    unsigned count_;
  };

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  unsigned free_;
  std::uint64_t tickets_ = 0, served_ = 0;
};

}  // namespace larder::gateway::media
