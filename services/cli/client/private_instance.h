// A `larder serve` for one command, on a free loopback port and under a name and key of its own. It
// stops and cleans up when this is destroyed, and also if this process is killed. The process that
// makes it must have only one thread, as for any Child.
#pragma once

#include <optional>
#include <string>

#include "services/cli/supervisor/child.h"
#include "shared/base/settings.h"

namespace larder::cli {

class PrivateInstance {
 public:
  // Returns when it is ready. Its progress and errors go to standard error.
  explicit PrivateInstance(base::Settings settings);

  const std::string& name() const { return name_; }
  const std::string& url() const { return url_; }
  const std::string& api_key() const { return api_key_; }

 private:
  std::optional<Child> supervisor_;
  std::string name_;
  std::string url_;
  std::string api_key_;
};

}  // namespace larder::cli
