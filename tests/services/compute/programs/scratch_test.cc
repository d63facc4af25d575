// Stages, lifetimes and scratch memory, over seeded random programs.
#include "shared/program/scratch.h"

#include <gmock/gmock.h>

#include "shared/program/builder.h"
#include "tests/services/compute/programs/rig.h"

namespace larder::compute {
namespace {

// Each op takes recent values, or now and then an old one. A third of the sections are tiled.
program::Program random_program(Toy& toy, kernels::Random& random) {
  program::Builder b(toy.model);
  std::vector values{b.constant({1}, 5)};
  const auto some = [&] {
    const std::size_t reach = random() % 8 == 0 ? values.size() : std::min(values.size(), 3UL);
    return values[values.size() - 1 - random() % reach];
  };
  for (int i = 0; i < 80; ++i) {
    const ops::Value x = some();
    switch (random() % 6) {
      case 0: values.push_back(b.linear(x, toy.linear(1 + random() % 12, x.width))); break;
      case 1: values.push_back(b.norm(x, ops::Norm{})); break;
      case 2: b.add(x.slice(0, 1), some().slice(0, 1)); break;
      case 3: b.scale(x, 2); break;
      case 4:
        if (b.section().tile_rows == 0) values.push_back(b.convolve(x, toy.convolution(x.width)));
        break;
      default: b.end_section(); b.section().tile_rows = random() % 3 == 0 ? 8 : 0;
    }
  }
  return b.finish();
}

// The buffers that a stage touches.
std::vector<ops::BufferId> buffers_of(const program::Stage& stage) {
  std::vector<ops::BufferId> ids;
  if (!stage.by_row) ids.push_back(stage.workspace);
  for (const ops::Op& op : stage.ops) {
    const ops::Signature signature = ops::signature(op);
    for (const ops::Value& value : signature.reads) ids.push_back(value.buffer);
    for (const ops::Value& value : signature.writes) ids.push_back(value.buffer);
  }
  return ids;
}

// For each buffer, the first and the last moment of its use, as the executor goes through two tiles
// of each tiled section. A buffer that holds one tile starts a new life in the second.
std::multimap<ops::BufferId, std::pair<int, int>> lives_of(const program::Program& program,
                                                           const program::Scratch& scratch) {
  std::map<std::pair<ops::BufferId, int>, std::pair<int, int>> by_tile;
  int now = 0;
  for (const program::Section& section : program.sections) {
    for (int tile = 0; tile < (section.tile_rows > 0 ? 2 : 1); ++tile) {
      for (std::size_t stage = section.first_stage; stage < section.end_stage; ++stage, ++now) {
        for (const ops::BufferId id : buffers_of(program.stages[stage])) {
          const std::pair key(id, scratch.places[id].is_tiled ? tile : 0);
          by_tile.try_emplace(key, now, now).first->second.second = now;
        }
      }
    }
  }
  std::multimap<ops::BufferId, std::pair<int, int>> lives;
  for (const auto& [key, life] : by_tile) lives.emplace(key.first, life);
  return lives;
}

TEST(Scratch, BuffersShareMemoryUnlessTheyAreAliveTogether) {
  std::size_t shared_bytes = 0, apart_bytes = 0, tiled = 0;
  for (int seed = 0; seed < 50; ++seed) {
    Toy toy;
    kernels::Random random(seed);
    const program::Program program = random_program(toy, random);
    const program::Scratch scratch(program, {.rows = 100, .decode_rows = 4, .threads = 1});
    const std::multimap lives = lives_of(program, scratch);
    for (const auto& [id, life] : lives) {
      const ops::Place& own = scratch.places[id];
      ASSERT_LE(own.offset + own.bytes, scratch.bytes);
      ASSERT_EQ(own.offset % ops::kLineBytes, 0);
      ASSERT_GE(own.bytes, own.row_bytes * (own.is_tiled ? 8 : 100));
      for (const auto& [other_id, other_life] : lives) {
        if (id == other_id || life.first > other_life.first || life.second < other_life.first)
          continue;
        const ops::Place& other = scratch.places[other_id];
        ASSERT_TRUE(own.offset + own.bytes <= other.offset ||
                    other.offset + other.bytes <= own.offset)
            << "seed " << seed << ", buffers " << id << " and " << other_id;
      }
    }
    shared_bytes += scratch.bytes;
    for (const ops::Place& place : scratch.places) apart_bytes += place.bytes;
    tiled += std::ranges::count(scratch.places, true, &ops::Place::is_tiled);
  }
  EXPECT_GT(tiled, 100);
  EXPECT_LT(2 * shared_bytes, apart_bytes);
}

TEST(Stages, NoneChangesWhatItReadsFromEarlierRows) {
  std::size_t fused = 0;
  for (int seed = 0; seed < 50; ++seed) {
    Toy toy;
    kernels::Random random(seed);
    for (const program::Stage& stage : random_program(toy, random).stages) {
      std::set<ops::BufferId> written;
      for (const ops::Op& op : stage.ops) {
        for (const ops::Value& value : ops::signature(op).writes) written.insert(value.buffer);
      }
      for (const ops::Op& op : stage.ops) {
        const auto* convolve = std::get_if<ops::Convolve>(&op);
        if (convolve == nullptr) continue;
        EXPECT_FALSE(written.contains(convolve->input.buffer)) << "seed " << seed;
        fused += &op != &stage.ops.front() ? 1 : 0;
      }
    }
  }
  EXPECT_GT(fused, 0) << "there is a barrier where none is needed";
}

}  // namespace
}  // namespace larder::compute
