// How an instance keeps its model. The holder, which is `larder serve` or else `larder hold`,
// records the model's files once, and hands them to each service that starts, over a socket in the
// instance's folder. A service that finds no holder reads the disk. One thread uses a Holder.
#pragma once

#include <optional>

#include "shared/base/instance.h"
#include "shared/base/local_socket.h"
#include "shared/base/options.h"
#include "shared/checkpoint/holding.h"

namespace larder::checkpoint {

class Holder {
 public:
  // Records the checkpoint, the tokenizer, the templates and whatever `use` reads of it. Throws as
  // open() does.
  Holder(const base::ModelSource& source, const std::function<void(const Checkpoint&)>& use);

  // Again after the folder has been made anew.
  void listen(const base::Instance& instance);

  // Readable when a service is asking.
  int descriptor() const { return listener_->descriptor(); }

  // Answers those that are asking, without waiting.
  void answer() const;

 private:
  Holding::Descriptors sealed_;
  std::uint64_t outline_ = 0;
  std::optional<base::LocalSocket> listener_;
};

// For a service: the checkpoint that its instance holds.
Checkpoint open_held(const base::Instance& instance, const base::ModelSource& source,
                     Vocabulary vocabulary = Vocabulary::kSkip);

}  // namespace larder::checkpoint
