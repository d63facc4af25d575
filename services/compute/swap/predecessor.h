// A successor's side of a swap. The new process's main thread owns it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "shared/base/instance.h"
#include "shared/base/local_socket.h"

namespace larder::compute {

class Predecessor {
 public:
  // Empty unless a swap started this process.
  static std::optional<Predecessor> find();

  const std::string& terms() const { return terms_; }

  // Says that this process is ready, and returns once the instance is its own. Throws if the
  // predecessor goes without handing it over.
  void wait_for_turn();

  // From now on, a crash restarts this program.
  void report_serving(const base::Instance& instance) const;

  void report_failure(const std::string& reason) const;

 private:
  explicit Predecessor(std::string terms);

  std::string terms_;
  std::filesystem::path program_;
  base::LocalSocket predecessor_;
  base::LocalSocket requester_;
  bool has_left_ = false;
};

}  // namespace larder::compute
