#include "services/gateway/handover.h"

#include <sys/mman.h>

#include <array>

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/base/read_file.h"
#include "shared/base/write_file.h"
#include "shared/swap/words.h"

namespace larder::gateway {
namespace {

constexpr const char* kResponsesName = "the stored responses";

}  // namespace

void Handover::inherit(base::LocalSocket predecessor,
                       std::function<void(base::FileLock)> take_over) {
  take_over_ = std::move(take_over);
  watch_.emplace(loop_, predecessor_.emplace(std::move(predecessor)).descriptor(),
                 [this] { receive(); });
}

void Handover::receive() {
  while (predecessor_ && predecessor_->wait({})) {
    std::vector<base::Descriptor> given;
    const std::string word = predecessor_->receive(given);
    if (word.empty()) {
      if (take_over_) base::fail("the running gateway ended without handing over");
      watch_.reset();
      predecessor_.reset();
    } else if (word == swap::words::kYours) {
      std::exchange(take_over_, {})(base::FileLock::inherit(std::move(given.at(0))));
    } else if (word == swap::words::kConnection) {
      gateway_.server().adopt(std::move(given.at(0)));
    } else if (word == swap::words::kResponses) {
      gateway_.responses().put_all(base::read_descriptor(given.at(0).get(), kResponsesName,
                                                         2 * api::ResponseStore::kMaxBytes));
    }
  }
}

void Handover::send_responses(const std::string& responses) const try {
  const base::Descriptor file(::memfd_create("larder-responses", MFD_CLOEXEC));
  if (!file) base::fail_errno("cannot pass on {}", kResponsesName);
  base::write_at(file, kResponsesName, 0, responses);
  successor_.value().send(swap::words::kResponses, std::array{file.get()});
} catch (const base::Error& error) {
  base::log_warning("{}", error.what());
}

void Handover::bequeath(base::LocalSocket successor, const base::FileLock& lock) {
  const base::LocalSocket& next = successor_.emplace(std::move(successor));
  gateway_.responses().copy_to([this](const std::string& responses) { send_responses(responses); });
  next.send(swap::words::kYours, std::array{lock.descriptor()});
  gateway_.server().hand_over(
      [&next](int connection) { next.send(swap::words::kConnection, std::array{connection}); });
}

}  // namespace larder::gateway
