// The steward's end of a runner: the process that holds one model's files, and supervises its
// loader and compute. Nothing here waits, but the destructor.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "services/cli/steward/needs.h"
#include "services/cli/steward/shelf.h"
#include "services/cli/supervisor/child.h"
#include "shared/base/instance.h"
#include "shared/base/local_socket.h"

namespace larder::cli {

class Runner {
 public:
  using Clock = std::chrono::steady_clock;

  enum class Stage : std::uint8_t {
    kMeasuring,
    kMeasured,  // it waits for a share, and has taken no memory to speak of
    kLoading,
    kReady,
    kResizing,  // it serves meanwhile
    kStopping,
    kEnded,
  };

  // `settings` are the steward's.
  Runner(Shelf::Item item, base::Instance instance, const base::Settings& settings,
         std::uint64_t total_bytes);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  const Shelf::Item& item() const { return item_; }
  const std::string& name() const { return item_.card.name; }
  Stage stage() const { return stage_; }
  bool serves() const { return stage_ == Stage::kReady || stage_ == Stage::kResizing; }
  // For a while after a change has been refused, it needs just what it has.
  Needs needs() const;
  // The most that it may be using.
  std::uint64_t share_bytes() const { return share_bytes_; }
  std::optional<roster::Residence> residence() const;
  // Once it has ended: why, unless it was only unloaded.
  const std::string& failure() const { return failure_; }

  // -1 once it has no more to say.
  int descriptor() const { return is_heard_out_ ? -1 : channel_.descriptor(); }
  // Returns whether there was any.
  bool take_news();

  // When it is measured or ready.
  void set_share(std::uint64_t bytes);
  // After `larder swap`, which may have added to its share.
  void follow_swap();
  void stop(const std::string& failure = "");

  // The steward's own notes.
  Clock::time_point last_used = Clock::now();
  bool is_awaited = false;  // another model waits for its memory, so it gets no new requests

 private:
  void hear(const std::string& word);

  Shelf::Item item_;
  base::Instance instance_;
  base::LocalSocket channel_{base::Descriptor()};
  std::unique_ptr<Child> child_;
  Stage stage_ = Stage::kMeasuring;
  Needs needs_;
  std::uint32_t context_ = 0;
  std::uint64_t share_bytes_ = 0, offered_bytes_ = 0, earlier_bytes_ = 0;
  Clock::time_point fixed_until_;
  Clock::time_point deadline_;  // of resizing, or of stopping
  Clock::duration time_to_resize_;
  bool is_heard_out_ = false;
  std::string failure_;
};

}  // namespace larder::cli
