// Starting another build of a service, or this one afresh, with this process's arguments.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

#include "shared/base/local_socket.h"
#include "shared/swap/record.h"

namespace larder::swap {

// What a process of the service gets from the one before it.
struct Bequest {
  // On the main thread, which alone has the signal.
  static Bequest of_this_process(int listener);

  int listener = -1;  // if it has one
  int parent_death_signal = 0;
};

// A supervisor restarts the program that it knows. This returns unless a swap has chosen another.
void become_chosen_program(const Record& record, const std::string& service);

// The program that this process runs, even if its file has been replaced. Any thread may call it.
[[noreturn]] void start_afresh(const Bequest& bequest);

// A child of this process's parent, which can therefore go on supervising it. It is killed with
// this object, unless it has been released. The swap server's thread owns it.
class Successor {
 public:
  Successor(const Record& offer, const std::string& service, const Bequest& bequest);
  Successor(const Successor&) = delete;
  Successor& operator=(const Successor&) = delete;
  ~Successor();

  pid_t pid() const { return pid_; }
  const base::LocalSocket& channel() const { return channel_; }
  base::LocalSocket release();

 private:
  base::LocalSocket channel_{base::Descriptor()};
  pid_t pid_ = 0;
  base::Descriptor handle_;  // a pidfd, since the pid is not this process's to reap
};

}  // namespace larder::swap
