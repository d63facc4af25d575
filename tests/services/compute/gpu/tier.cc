// What goes to VRAM and when, and that it gives the reference's bits: on device 0, or the shim's.

#include <array>

#include "tests/kernels/cuda/checks.h"
#include "tests/services/compute/gpu/rig.h"

namespace larder::compute::gpu::test {
namespace {

using Set = std::set<ExpertId>;

class Tier : public kernels::test::Checks {
 public:
  int run() {
    the_hottest_move_in();
    a_round_is_bounded();
    only_a_clear_lead_displaces();
    hits_run_there();
    offloads();
    a_bound_too_small();
    rooms_join();
    races();
    return report("the tier");
  }

 private:
  void the_hottest_move_in() {
    Ram ram;
    ram.on_disk = {1};
    {
      const Options options = with_room_for(ram, 4, {0});
      Rig rig(ram, options);
      rig.settle();
      expect(ram.in_vram == Set{0, 2, 3, 4}, "the hottest of those in RAM are placed");
      expect(ram.held.empty(), "none stays held");
      const wire::GpuStatus status = rig.status(0);
      expect(status.state == "on" && status.experts == 4 && status.promotions == 4, "the counts");
      expect(status.bytes_used == options.bytes && status.bytes_total == options.bytes,
             "the bound is filled");
    }
    expect(ram.in_vram.empty(), "a tier that is gone claims nothing");
  }

  void a_round_is_bounded() {
    Ram ram;
    {
      Rig rig(ram, with_room_for(ram, kExperts, {0}));
      expect(rig.settle() == Placement::kMostPromotions, "a round has its bound");
      expect(ram.in_vram.size() == kExperts, "rounds go on until all are there");
    }
    {
      Rig rig(ram, with_room_for(ram, kExperts, {0}));
      expect(rig.placement.tend() && ram.in_vram.empty(), "an expert on its way is not yet used");
    }
    expect(ram.held.empty(), "ending in the middle of a round lets go");
  }

  void only_a_clear_lead_displaces() {
    Ram ram;
    Rig rig(ram, with_room_for(ram, 3, {0}));
    rig.settle();
    ram.heats[9] = 1.2F * ram.heats[2];
    rig.settle();
    expect(ram.in_vram == Set{0, 1, 2}, "a small lead moves nothing");
    ram.heats[9] = 1.3F * ram.heats[2];
    rig.settle();
    expect(ram.in_vram == Set{0, 1, 9}, "a clear lead displaces the coldest");
    const Outcome outcome = rig.run_layer({0, 1, 9});
    expect(outcome.is_exact && outcome.left_to_cpu == 0, "the newcomer has its own weights");
    std::ranges::fill(ram.heats, 0);
    ram.heats[20] = 1.0F / 1024;
    rig.settle();
    expect(rig.status(0).promotions == 4, "one pick among cold experts moves nothing");
  }

  void hits_run_there() {
    Ram ram;
    Rig rig(ram, with_room_for(ram, 8, {0}));
    rig.settle();
    const Outcome outcome = rig.run_layer({0, 3, 6, 7, 8, 30});
    expect(outcome.is_exact && outcome.left_to_cpu == 2, "hits are exact, and misses the CPU's");
    expect(rig.status(0).assignments == 1 + 4 + 7 + 1, "each token of a hit is counted");
    expect(rig.run_dense().left_to_cpu == 1, "without offload, dense weights stay");
  }

  void offloads() {
    Ram ram;
    Options options = with_room_for(ram, 24, {0});
    options.offload = true;
    Rig rig(ram, options);
    rig.settle();
    expect(rig.status(0).dense_weights == 1 && ram.in_vram.size() == 24 - 2 * 3 - 1,
           "staging and dense weights come before experts");
    const Outcome layer = rig.run_layer({1, 2, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 39});
    expect(layer.is_exact && layer.left_to_cpu == 0, "staged experts are exact");
    const Outcome dense = rig.run_dense();
    expect(dense.is_exact && dense.left_to_cpu == 0, "so is the dense weight");
  }

  void a_bound_too_small() {
    Ram ram;
    Rig rig(ram, with_room_for(ram, 0, {0}));
    rig.settle();
    expect(rig.status(0).state == "off" && ram.has_said("raise gpu-memory"), "it says what to do");
    expect(rig.run_layer({0, 1}).left_to_cpu == 2, "and the CPU has the work");
  }

  void rooms_join() {
    std::array<std::byte, 30> memory{};
    Room room;
    room.give(memory.data(), memory.size());
    const std::array parts{room.take(10), room.take(10), room.take(10)};
    room.give(parts[0], 10);
    room.give(parts[2], 10);
    expect(room.free_bytes() == 20 && room.take(11) == nullptr, "ranges apart stay apart");
    room.give(parts[1], 10);
    expect(room.take(30) == memory.data(), "neighbours join");
  }

  void races() {
    const auto run = [](Race& race, double gpu, double cpu) {
      for (int turn = 0; !race.is_over(); ++turn)  // each has a slow first turn
        race.record((race.is_gpus_turn() ? gpu : cpu) + (turn < 2 ? 100 - 99 * turn : 0));
    };
    Races races;
    run(races.at(64), 1, 2);
    expect(races.at(33).is_gpus_turn() && !races.at(32).is_over(), "a race for each doubling");
    run(races.at(1), 2, 1);
    expect(!races.at(1).is_gpus_turn() && !races.gpu_is_useless(64),
           "a GPU may pay only in prefill");
    Races lost;
    run(lost.at(1), 2, 1);
    expect(!lost.gpu_is_useless(64), "which decoding alone does not show");
    run(lost.at(12), 2, 1);
    expect(!lost.gpu_is_useless(64), "nor a short prompt");
    run(lost.at(64), 2, 1);
    expect(lost.gpu_is_useless(64), "or not at all");
  }
};

}  // namespace
}  // namespace larder::compute::gpu::test

int main() try {
  using namespace larder;
  return kernels::test::has_device() ? compute::gpu::test::Tier().run() : kernels::test::kSkipped;
} catch (const std::exception& error) {
  std::printf("failed: %s\n", error.what());
  return 1;
}
