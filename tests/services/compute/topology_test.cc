// Threads and rows on machines that hwloc makes up.
#include "services/compute/runtime/topology.h"

#include <gmock/gmock.h>
#include <hwloc.h>

#include <set>

#include "services/compute/runtime/tiling.h"
#include "shared/store/segment.h"

namespace larder::compute {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

// Processors 0 to 15 are on the first node, and neighbours are siblings.
constexpr const char* kTwoSockets = "pack:2 [numa] l3:2 core:4 pu:2";

// The processors in `fast`, such as "4-7", are of a faster kind than those in `slow`.
std::vector<Processor> machine(const char* description, const char* fast = nullptr,
                               const char* slow = nullptr) {
  hwloc_topology_t topology = nullptr;
  EXPECT_EQ(hwloc_topology_init(&topology), 0);
  EXPECT_EQ(hwloc_topology_set_synthetic(topology, description), 0);
  EXPECT_EQ(hwloc_topology_load(topology), 0);
  for (const auto& [list, efficiency] : {std::pair(fast, 9), {slow, 2}}) {
    if (list == nullptr) continue;
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    hwloc_bitmap_list_sscanf(set, list);
    EXPECT_EQ(hwloc_cpukinds_register(topology, set, efficiency, 0, nullptr, 0), 0);
    hwloc_bitmap_free(set);
  }
  std::vector<Processor> processors = list_processors(topology);
  hwloc_topology_destroy(topology);
  return processors;
}

std::vector<unsigned> starts_of(const std::vector<Seat>& seats) {
  std::vector<unsigned> starts(seats.size());
  std::ranges::transform(seats, starts.begin(), &Seat::start);
  return starts;
}

TEST(Seats, AThreadForEachCoreIsPinnedToItAndToThatOfTheFirstWhichIsFree) {
  const std::vector seats = choose_seats(machine(kTwoSockets), 16);
  ASSERT_THAT(seats, SizeIs(16));
  EXPECT_THAT(seats[0].allowed, SizeIs(32));
  std::set<unsigned> cores;
  for (std::size_t thread = 0; const Seat& seat : seats) {
    cores.insert(seat.start / 2);
    EXPECT_EQ(seat.node, thread / 8);
    EXPECT_EQ(seat.node, seat.start / 16);
    if (thread++ == 0) continue;
    EXPECT_THAT(seat.allowed, ElementsAre(0, 1, seat.start, seat.start + 1));
  }
  EXPECT_THAT(cores, SizeIs(16));
}

TEST(Seats, FewerThreadsSpreadOverNodesAndCachesAndKeepOnlyToTheirNodes) {
  const std::vector seats = choose_seats(machine(kTwoSockets), 4);
  EXPECT_THAT(starts_of(seats), ElementsAre(0, 8, 16, 24));
  EXPECT_THAT(seats[1].allowed, testing::AllOf(SizeIs(16), Each(testing::Lt(16))));
  EXPECT_THAT(seats[2].allowed, testing::AllOf(SizeIs(16), Each(testing::Ge(16))));
  for (const Seat& seat : choose_seats(machine("pack:4 [numa] core:4 pu:1"), 3)) {
    EXPECT_THAT(seat.allowed, SizeIs(16));
    EXPECT_EQ(seat.node, 0);
  }
}

TEST(Seats, FastCoresComeFirstThenSlowOnesThenSiblings) {
  std::vector hybrid = machine("core:4 pu:2", "4-7", "0-3");
  std::erase_if(hybrid, [](const Processor& each) { return each.number == 1 || each.number == 3; });
  EXPECT_THAT(starts_of(choose_seats(hybrid, 2)), ElementsAre(4, 6));
  EXPECT_THAT(starts_of(choose_seats(hybrid, 6)), ElementsAre(4, 6, 0, 2, 5, 7));
  EXPECT_THAT(choose_seats(hybrid, 1), IsEmpty());
  EXPECT_THAT(choose_seats(hybrid, 7), IsEmpty());
}

TEST(Seats, AThreadFindsOnlyTheProcessorsThatItMayUse) {
  const std::vector all = find_processors();
  ASSERT_THAT(all, testing::Not(IsEmpty()));
  std::jthread([last = all.back().number] {
    take_seat({last, {last}});
    EXPECT_THAT(find_processors(), ElementsAre(testing::Field(&Processor::number, last)));
  }).join();
  EXPECT_THAT(find_processors(), SizeIs(all.size()));
}

TEST(Tiling, EachNodeIsDealtTheRowsInItsPagesAndEachRowOnce) {
  constexpr std::size_t kRows = 700, kColumns = 2048, kRowBytes = 2 * kColumns, kNodes = 3;
  const std::vector<std::byte> memory(3 * kRows * kRowBytes);
  const NodeOf node_of = [](const std::byte* at) {
    return reinterpret_cast<std::uintptr_t>(at) / store::kHugePageBytes % kNodes;
  };
  // With so many threads, the tokens are split too.
  for (const auto& [threads, tokens] : {std::pair(6UL, 1UL), {48, 40}}) {
    std::vector<kernels::Product> products(3);
    for (std::size_t i = 0; i < products.size(); ++i) {
      products[i] = {{&memory[i * kRows * kRowBytes], kernels::WeightType::kF16, kRows, kColumns},
                     nullptr,
                     tokens};
    }
    Tiling tiling(threads, kNodes, node_of);
    const Shares shares = tiling.cut(products);
    ASSERT_THAT(shares.node_ends, SizeIs(kNodes));
    std::vector<std::size_t> tokens_of_row(3 * kRows);
    for (std::size_t node = 0, first = 0; node < kNodes; first = shares.node_ends[node++]) {
      tiling.each_tile(first, shares.node_ends[node], [&](const Tile& tile) {
        for (std::size_t row = tile.first_row; row < tile.first_row + tile.rows; ++row) {
          tokens_of_row[tile.product * kRows + row] += tile.tokens;
          if (row % 32 != 0) continue;
          ASSERT_EQ(node_of(products[tile.product].weights.data + row * kRowBytes), node);
        }
      });
    }
    EXPECT_THAT(tokens_of_row, Each(tokens));
  }
}

}  // namespace
}  // namespace larder::compute
