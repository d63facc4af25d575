// An instance as the command line sees it: the right to start it, whether it runs, and where its
// gateway is. A Claim owns the lock that keeps a second supervisor out. The main thread owns it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "shared/base/file_lock.h"
#include "shared/base/instance.h"
#include "shared/store/segment.h"

namespace larder::cli {

// The sole right to start an instance or to free its segments. It must outlive the services.
class Claim {
 public:
  // Throws if the instance is running, with a supervisor or without.
  explicit Claim(const base::Instance& instance);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  const base::Instance& instance() const { return instance_; }

  // False once the instance's folder has gone, and its sockets and locks with it.
  bool stands() const;

  // Makes the folder again, perhaps elsewhere. Throws if another has claimed the instance
  // meanwhile.
  void renew();

  // Maps the segments that there are, so that they outlast the removal of their keys. Call it again
  // when one may have been replaced.
  void keep_segments();

  // Otherwise they are left as they are.
  void free_segments_at_the_end() { frees_segments_ = true; }

 private:
  base::Instance instance_;
  base::FileLock lock_;
  base::Descriptor folder_lock_;
  std::optional<base::FileLock> moved_;
  std::map<store::SegmentKind, store::Segment> segments_;
  bool frees_segments_ = false;
};

// Throws unless one of its services runs.
void require_running(const base::Instance& instance);

// Whether it serves several models.
bool has_steward(const base::Instance& instance);

// The URL of a running instance's gateway. Throws if it has none.
std::string find_gateway(const base::Instance& instance);

}  // namespace larder::cli
