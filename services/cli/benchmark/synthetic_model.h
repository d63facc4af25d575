// A GGUF of random weights, in a file that is removed with it. Routing follows the token and is
// close to uniform, so it measures the kernels and the disk, and not the cache policy. The verb's
// main thread owns it.
#pragma once

#include <filesystem>

#include "services/cli/benchmark/blueprints.h"

namespace larder::cli {

class SyntheticModel {
 public:
  SyntheticModel(const std::filesystem::path& folder, Blueprint blueprint);
  SyntheticModel(const SyntheticModel&) = delete;
  SyntheticModel& operator=(const SyntheticModel&) = delete;
  ~SyntheticModel() { remove(); }

  const std::filesystem::path& path() const { return path_; }

 private:
  void remove() const noexcept;

  std::filesystem::path path_;
};

}  // namespace larder::cli
