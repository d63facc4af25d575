// A successor's side of a swap. The new process's main thread owns it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "shared/base/local_socket.h"

namespace larder::swap {

class Predecessor {
 public:
  // Empty unless a swap started this process.
  static std::optional<Predecessor> find();

  const std::string& offer_id() const { return offer_id_; }

  // Says that this process is ready, and returns once it is to take over. Throws if the swap is
  // given up. Compute gives its context.
  void wait_for_turn(std::optional<std::uint32_t> context = {}) const;

  void report_serving() const;
  void report_failure(const std::string& reason) const;

  base::LocalSocket take_channel() { return std::move(channel_); }

 private:
  explicit Predecessor(std::string offer_id);

  std::string offer_id_;
  base::LocalSocket channel_;
};

}  // namespace larder::swap
