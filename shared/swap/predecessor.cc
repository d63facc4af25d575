#include "shared/swap/predecessor.h"

#include <fcntl.h>

#include <cstdlib>

#include "shared/base/error.h"
#include "shared/swap/words.h"

namespace larder::swap {

std::optional<Predecessor> Predecessor::find() {
  const char* id = std::getenv(words::kOfferVariable);
  if (id == nullptr) return std::nullopt;
  return Predecessor(id);
}

Predecessor::Predecessor(std::string offer_id)
    : offer_id_(std::move(offer_id)), channel_(base::Descriptor(words::kPredecessorDescriptor)) {
  ::fcntl(channel_.descriptor(), F_SETFD, FD_CLOEXEC);
}

void Predecessor::wait_for_turn(std::optional<std::uint32_t> context) const {
  const std::string ready =
      context ? fmt::format("{} {}", words::kReady, *context) : std::string(words::kReady);
  if (!channel_.send(ready) || channel_.receive() != words::kGo || !channel_.send(words::kGoing)) {
    base::fail("the running service ended without handing over");
  }
}

void Predecessor::report_serving() const { channel_.send(words::kServing); }

void Predecessor::report_failure(const std::string& reason) const {
  channel_.send(fmt::format("{}{}", words::kRefused, reason));
}

}  // namespace larder::swap
