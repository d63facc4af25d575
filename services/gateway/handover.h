// A gateway's ties to the gateways before and after it in a swap; shared/swap/words.h has the
// protocol. One that has been replaced finishes its open requests, however long they take. It
// passes on each connection as that falls idle, and each response that it stores. It is used on the
// loop's thread.
#pragma once

#include <functional>
#include <optional>

#include "services/gateway/gateway.h"
#include "shared/base/file_lock.h"
#include "shared/base/local_socket.h"

namespace larder::gateway {

class Handover {
 public:
  Handover(http::Loop& loop, Gateway& gateway) : loop_(loop), gateway_(gateway) {}

  // Calls `take_over` with the gateway's lock, once the predecessor has sent it. If that goes
  // without doing so, the loop throws.
  void inherit(base::LocalSocket predecessor, std::function<void(base::FileLock)> take_over);

  void bequeath(base::LocalSocket successor, const base::FileLock& lock);

  // It has been replaced, and nothing is left to finish or to pass on.
  bool is_over() const { return successor_ && !predecessor_ && gateway_.server().is_empty(); }

 private:
  void receive();
  void send_responses(const std::string& responses) const;

  http::Loop& loop_;
  Gateway& gateway_;
  std::optional<base::LocalSocket> predecessor_, successor_;
  std::optional<http::Watch> watch_;
  std::function<void(base::FileLock)> take_over_;  // until it has been called
};

}  // namespace larder::gateway
