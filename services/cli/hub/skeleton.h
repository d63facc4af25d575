// A hub model's checkpoint, without its download. A temporary folder has its small files, and empty
// ones of the right size in place of its weights; whatever is read of those comes from the hub.
#pragma once

#include "services/cli/hub/hub_name.h"
#include "services/cli/hub/remote_repo.h"
#include "shared/checkpoint/checkpoint.h"

namespace larder::cli {

class Skeleton {
 public:
  explicit Skeleton(const HubName& name);
  Skeleton(const Skeleton&) = delete;
  Skeleton& operator=(const Skeleton&) = delete;
  ~Skeleton();

  // It refers to this object.
  checkpoint::Checkpoint open();

 private:
  std::filesystem::path place(const std::string& file) const;
  std::string read(const std::string& file, std::uint64_t offset, std::uint64_t bytes);

  HubName name_;
  RemoteRepo remote_;
  std::filesystem::path folder_;

  // The latest reply. A header is read in small steps.
  std::string window_file_;
  std::uint64_t window_offset_ = 0;
  std::string window_;
};

}  // namespace larder::cli
