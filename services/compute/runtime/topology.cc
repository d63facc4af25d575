#include "services/compute/runtime/topology.h"

#include <hwloc.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <tuple>

#include "shared/store/segment.h"

namespace larder::compute {
namespace {

// Of 2 TiB. Pages that are further apart may be mistaken for each other, which costs only speed.
constexpr std::size_t kKnownPages = 1 << 20;

// By node, and within each the best first.
std::vector<Processor> best_processors(std::span<const Processor> processors, std::size_t count) {
  std::map<unsigned, unsigned> seen_of_core;
  std::map<std::tuple<unsigned, unsigned, unsigned, int>, unsigned> seen_of_cache;
  std::map<std::tuple<unsigned, unsigned, unsigned, int>, unsigned> seen_of_node;
  std::multimap<std::tuple<unsigned, int, unsigned, unsigned>, Processor> sorted;
  for (const Processor& each : processors) {
    const unsigned sibling = seen_of_core[each.core]++;
    const unsigned round = seen_of_cache[{each.node, each.cache, sibling, each.speed}]++;
    const unsigned turn = seen_of_node[{each.node, round, sibling, each.speed}]++;
    sorted.emplace(std::tuple(sibling, -each.speed, round, turn), each);
  }
  std::vector<Processor> best;
  for (auto next = sorted.begin(); best.size() < count; ++next) {
    const Processor& each = next->second;
    best.insert(std::ranges::upper_bound(best, each.node, {}, &Processor::node), each);
  }
  return best;
}

std::size_t count_distinct(std::span<const Processor> processors, unsigned Processor::* part) {
  std::set<unsigned> seen;
  for (const Processor& each : processors) seen.insert(each.*part);
  return seen.size();
}

void confine_to(std::span<const unsigned> processors) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const unsigned number : processors) CPU_SET(number, &set);
  ::sched_setaffinity(0, sizeof set, &set);
}

}  // namespace

std::vector<Processor> list_processors(hwloc_topology* topology) {
  std::vector<Processor> processors;
  for (hwloc_obj_t unit = nullptr;
       (unit = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, unit)) != nullptr;) {
    const auto above = [&](hwloc_obj_type_t type, unsigned otherwise) {
      const hwloc_obj* found = hwloc_get_ancestor_obj_by_type(topology, type, unit);
      return found != nullptr ? found->logical_index : otherwise;
    };
    Processor& each = processors.emplace_back();
    each.number = unit->os_index;
    each.core = above(HWLOC_OBJ_CORE, unit->logical_index);
    each.cache = above(HWLOC_OBJ_L3CACHE, 0);
    each.node = std::max(hwloc_bitmap_first(unit->nodeset), 0);
    if (const int kind = hwloc_cpukinds_get_by_cpuset(topology, unit->cpuset, 0); kind >= 0)
      hwloc_cpukinds_get_info(topology, kind, nullptr, &each.speed, nullptr, nullptr, 0);
  }
  return processors;
}

std::vector<Processor> find_processors() {
  cpu_set_t allowed;
  hwloc_topology_t topology = nullptr;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0 || hwloc_topology_init(&topology) != 0)
    return {};
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                          hwloc_topology_destroy);
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(topology) != 0) return {};
  std::vector<Processor> processors = list_processors(topology);
  std::erase_if(processors,
                [&](const Processor& each) { return !CPU_ISSET(each.number, &allowed); });
  return processors;
}

std::vector<Seat> choose_seats(std::span<const Processor> processors, std::size_t threads) {
  if (threads == 1 || threads > processors.size()) return {};
  const std::vector<Processor> chosen = best_processors(processors, threads);
  const bool on_every_core = threads >= count_distinct(processors, &Processor::core);
  // Or small instances would all crowd onto the first nodes.
  const bool on_every_node =
      count_distinct(chosen, &Processor::node) == count_distinct(processors, &Processor::node);
  std::vector<Seat> seats;
  for (const Processor& own : chosen) {
    const bool is_free = seats.empty() || !on_every_node;
    Seat& seat = seats.emplace_back();
    seat.start = own.number;
    seat.node = on_every_node ? own.node : chosen.front().node;
    for (const Processor& other : processors) {
      const bool is_near = on_every_core
                               ? other.core == own.core || other.core == chosen.front().core
                               : other.node == own.node;
      if (is_free || is_near) seat.allowed.push_back(other.number);
    }
  }
  return seats;
}

void take_seat(const Seat& seat) {
  confine_to({&seat.start, 1});
  confine_to(seat.allowed);
}

PageNodes::PageNodes(std::vector<unsigned> nodes)
    : nodes_(std::move(nodes)), places_(kKnownPages) {}

std::size_t PageNodes::operator()(const std::byte* address) {
  const std::size_t page = reinterpret_cast<std::uintptr_t>(address) / store::kHugePageBytes;
  std::uint16_t& place = places_[page % kKnownPages];
  if (place == 0) {
    // Not through hwloc, which would allocate during decode.
    unsigned node = ~0U;
    ::syscall(SYS_get_mempolicy, &node, nullptr, 0UL, address, MPOL_F_NODE | MPOL_F_ADDR);
    const auto found = std::ranges::find(nodes_, node);
    place = 1 + (found != nodes_.end() ? found - nodes_.begin() : page % nodes_.size());
  }
  return place - 1;
}

}  // namespace larder::compute
