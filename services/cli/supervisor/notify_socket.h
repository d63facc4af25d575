// The receiving end of sd_notify, in the instance's folder. The supervisor owns it, on one thread.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "shared/base/descriptor.h"
#include "shared/base/instance.h"

namespace larder::cli {

// One line of a notification, such as READY=1.
struct Notice {
  pid_t sender = 0;
  std::string line;
};

class NotifySocket {
 public:
  explicit NotifySocket(const base::Instance& instance);

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return socket_.get(); }

  // Those that have come since the last call, in order. Does not wait.
  std::vector<Notice> take();

 private:
  std::filesystem::path path_;
  base::Descriptor socket_;
};

}  // namespace larder::cli
