// Where the pool's threads run, and which NUMA node holds a page.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

struct hwloc_topology;

namespace larder::compute {

// One hardware thread. Its own number and its node's are Linux's.
struct Processor {
  unsigned number = 0;
  unsigned core = 0;
  unsigned cache = 0;  // its L3
  unsigned node = 0;
  int speed = 0;  // the rank of its kind of core; the higher, the faster
};

std::vector<Processor> list_processors(hwloc_topology* topology);
// This machine's, within the cgroup's cpuset and the caller's affinity. None if hwloc fails.
std::vector<Processor> find_processors();

struct Seat {
  unsigned start = 0;             // the processor on which the thread starts
  std::vector<unsigned> allowed;  // those to which Linux may then move it
  unsigned node = 0;
};

// A seat for each thread, by ascending node; or none, for one thread or more than there are
// processors. Fast cores come first, then slow ones, then SMT siblings, and each of those is spread
// over the nodes and their caches.
//
// Only a pool that has a thread on every core pins them to their cores. A smaller one keeps them to
// their nodes, so that Linux can move two instances apart. The first thread is never confined,
// since threads and programs that it starts would inherit that. It may therefore wake on another's
// core, so a pinned thread may also move to the core that the first has then left idle.
std::vector<Seat> choose_seats(std::span<const Processor> processors, std::size_t threads);

// For the calling thread. Where Linux refuses, the thread stays free.
void take_seat(const Seat& seat);

// The place in a list of nodes of the one that holds the huge page at an address. Linux is asked
// once a page, which must have been written. One thread uses it.
class PageNodes {
 public:
  explicit PageNodes(std::vector<unsigned> nodes);

  std::size_t operator()(const std::byte* address);

 private:
  std::vector<unsigned> nodes_;
  std::vector<std::uint16_t> places_;  // plus one, or zero if unknown; by page, modulo its size
};

}  // namespace larder::compute
