// A decoder's process, from the gateway's side. It runs the gateway's own program, so the two agree
// even after an upgrade has replaced the file. It gets none of the gateway's memory, descriptors or
// keys, and is killed with this object. One thread makes, uses and destroys it.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <exception>
#include <span>

#include "shared/base/descriptor.h"

namespace larder::gateway::media {

// The child has used its CPU time.
struct OutOfTime : std::exception {};

class Child {
 public:
  // Past `patience` from now, each call throws.
  explicit Child(std::chrono::seconds patience);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // If the child has ended, this does nothing, and its reply or receive() says why.
  void send(std::span<const std::byte> bytes);
  // Fills `into`, or throws.
  void receive(std::span<std::byte> into);

 private:
  void await(short event) const;
  int end();  // returns the status, as waitpid gives it

  std::chrono::seconds patience_;
  std::chrono::steady_clock::time_point deadline_;
  base::Descriptor socket_;
  pid_t pid_ = 0;
};

}  // namespace larder::gateway::media
