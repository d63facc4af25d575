// What the loader reads, keeps, repacks and adopts.

#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <random>

#include "shared/base/error.h"
#include "shared/policy/replay.h"
#include "tests/services/loader/rig.h"

namespace larder::loader {
namespace {

using testing::HasSubstr;

bool uring_is_blocked() {
  try {
    make_uring_reader(STDERR_FILENO);
    return false;
  } catch (const base::Error&) {
    return true;
  }
}

class EveryReader : public testing::TestWithParam<Way> {};
INSTANTIATE_TEST_SUITE_P(Loader, EveryReader,
                         testing::Values(Way::kUring, Way::kThreads, Way::kFlaky));

TEST_P(EveryReader, DeliversTheFilesBytesThroughOneSlotForEachSize) {
  if (GetParam() == Way::kUring && uring_is_blocked()) GTEST_SKIP() << "io_uring is blocked here";
  Rig rig({{6, 3, 50}, {1, 1, 4200}}, {1, 1}, GetParam());  // the last has parts of two pieces
  const families::LoadPlan& plan = rig.scratch.model.plan;
  EXPECT_TRUE(test::ScratchModel::holds(rig.client->dense(0), plan.dense[0].stored));
  rig.use(0, {0, 1, 2});
  rig.use(1, {0});
  rig.use(0, {2, 3, 4, 5}, Use::kStream);
  EXPECT_EQ(rig.weights.header().hits, 1U);
  EXPECT_EQ(rig.weights.header().misses, 7U);
  EXPECT_EQ(rig.weights.bytes_read()[0], plan.files[0].bytes - 13);  // each byte once
}

// The kernel does not promise this, so it is tested on each one.
TEST(Loader, NoReadOfAKilledLoaderLandsAfterItsLockIsFree) {
  if (uring_is_blocked()) GTEST_SKIP() << "io_uring is blocked here";
  const test::ScratchModel scratch({{1, 1, 4096}});
  scratch.write_file();
  const auto lock_path = scratch.instance.folder() / "loader.lock";
  const auto segment = store::Segment::create(scratch.instance, store::SegmentKind::kWeights,
                                              kQueueDepth * base::kMiB);
  const std::span<std::byte> bytes = segment.bytes();
  const pid_t child = ::fork();
  if (child == 0) {
    const auto lock = base::FileLock::wait_for(lock_path);
    std::atomic<std::uint64_t> counter;
    Drives drives(scratch.model.plan.files, make_uring_reader(lock.descriptor()), true,
                  {&counter, 1});
    for (std::size_t i = 0; i < kQueueDepth; ++i)
      drives.read({0, 0, base::kMiB}, &bytes[i * base::kMiB], i);
    ::raise(SIGKILL);
  }
  ASSERT_EQ(::waitpid(child, nullptr, 0), child);
  const auto lock = base::FileLock::wait_for(lock_path);
  // The last byte of each read, the latest first.
  for (std::size_t end = bytes.size(); end > 0; end -= base::kMiB) bytes[end - 1] = std::byte{};
  std::this_thread::sleep_for(300ms);
  for (std::size_t end = bytes.size(); end > 0; end -= base::kMiB)
    ASSERT_EQ(bytes[end - 1], std::byte{});
}

policy::Trace skewed_trace(std::uint32_t layers, std::uint32_t experts, std::size_t tokens) {
  policy::Trace trace{layers, experts};
  std::mt19937 random(1);
  for (std::size_t step = 0; step < tokens * layers; ++step) {
    Ids& routed = trace.routed.emplace_back();
    while (routed.size() < 4) {
      const std::uint32_t id =
          (random() % experts * (random() % experts) / experts + step / 64) % experts;
      if (std::ranges::count(routed, id) == 0) routed.push_back(id);
    }
    std::ranges::sort(routed);
  }
  return trace;
}

TEST(Loader, MissesInDecodeAreWithinTwoPercentOfReplay) {
  const policy::Trace trace = skewed_trace(4, 32, 100);
  for (const std::uint32_t slots : {1, 3, 8, 16, 32, 64, 128}) {
    Rig rig({4, {32, 4}}, {slots});
    rig.use(2, {0}, Use::kStream);
    for (std::size_t step = 0; step < trace.routed.size(); ++step)
      rig.use(step % 4, trace.routed[step]);
    const double expected = policy::replay(trace, slots).misses;
    EXPECT_NEAR(rig.client->decode_misses(), expected, 0.02 * expected) << slots << " slots";
  }
}

TEST(Loader, PrefillEvictsNothingHot) {
  Rig rig({3, {64, 4}}, {16});
  const Ids hot{1, 2, 3, 4, 5, 6};
  rig.use(2, {10, 11, 12, 13});  // cold, and in a layer that the prefill does not pin
  for (int token = 0; token < 3; ++token) {
    rig.use(0, hot);
    rig.use(1, hot);
  }
  Ids all(64);
  std::iota(all.begin(), all.end(), 0);
  rig.use(0, all, Use::kStream);
  rig.use(1, all, Use::kStream);
  const std::uint64_t misses = rig.client->decode_misses();
  rig.use(0, hot);
  rig.use(1, hot);
  EXPECT_EQ(rig.client->decode_misses(), misses);
}

TEST(Loader, AnExpertInVramLeavesFirstUnlessItIsHeld) {
  Rig rig({{8, 1}}, {3});
  for (const std::uint32_t expert : {1, 2, 0, 0, 0}) rig.use(0, {expert});
  EXPECT_FALSE(rig.client->hold(7));
  ASSERT_TRUE(rig.client->hold(0));
  rig.client->set_in_vram(0, true);
  rig.use(0, {3});
  EXPECT_TRUE(rig.weights.resident(0));
  rig.client->let_go(0);
  rig.use(0, {4});
  EXPECT_FALSE(rig.weights.resident(0));

  store::Client::Lease lease(*rig.client, 0, Ids{0}, Use::kDecode);
  EXPECT_TRUE(lease.done());
  EXPECT_THAT(lease.in_vram(), testing::ElementsAre(0));
  lease.take_back(0);
  rig.finish(lease, 0);
  EXPECT_TRUE(rig.weights.resident(0));
}

TEST(Drives, EachHasAQueueOfItsOwn) {
  const test::ScratchModel scratch({{4, 1}});
  scratch.write_file();
  const std::filesystem::path mirror = scratch.instance.folder() / "mirror";
  std::filesystem::create_directory(mirror);
  std::filesystem::copy(scratch.model.plan.files[0].path, mirror);
  auto owned = std::make_unique<StalledReader>();
  StalledReader& reader = *owned;
  std::array<std::atomic<std::uint64_t>, 2> counters{};
  Drives drives(scratch.model.plan.files, std::move(owned), true, counters);
  drives.copies().add_mirrors(std::vector{mirror.string()}, scratch.model);
  std::byte* into = drives.make_staging(store::kDiskBlockBytes);
  constexpr std::size_t kRanges = 10 * kQueueDepth;
  for (std::size_t tag = 0; tag < kRanges; ++tag) drives.read({0, 0, 100}, into, tag);
  EXPECT_EQ(reader.depth(0), kQueueDepth);
  EXPECT_EQ(reader.depth(1), kQueueDepth);

  reader.finish(1);  // while the other hangs
  std::size_t arrived = drives.poll().size();
  EXPECT_EQ(arrived, kQueueDepth);
  EXPECT_EQ(reader.depth(0), kQueueDepth);
  EXPECT_GT(reader.depth(1), 0U);

  std::filesystem::remove(mirror / "weights");  // so all that it has yet to give is read elsewhere
  for (; !reader.in_flight.empty(); arrived += drives.poll().size()) {
    reader.finish(0);
    reader.finish(1);
  }
  EXPECT_EQ(arrived, kRanges);
  EXPECT_EQ(counters[0], 100 * (kRanges - kQueueDepth));
  EXPECT_FALSE(drives.has_backlog());
}

constexpr test::LayerShape kQuantized{200, 2, 32, kernels::WeightType::kQ8_0};

void wait_until_repacked(const Rig& rig, store::ExpertId expert) {
  while (!rig.weights.directory().find(expert).repacked) std::this_thread::sleep_for(1ms);
}

TEST(Loader, RepacksEveryExpertWhereAllFit) {
  Rig rig({kQuantized}, {201});
  Ids all(200);
  std::iota(all.begin(), all.end(), 0);
  rig.use(0, all, Use::kStream);
  for (const std::uint32_t expert : all) wait_until_repacked(rig, expert);
  rig.use(0, all);
  EXPECT_EQ(rig.weights.header().misses, 200U);
}

TEST(Loader, RepacksOnlyHotExpertsWhereTheyComeAndGo) {
  Rig rig({kQuantized}, {128});
  rig.use(0, {1, 2});
  for (int token = 0; token < 20; ++token) rig.use(0, {2});
  wait_until_repacked(rig, 2);
  EXPECT_FALSE(rig.weights.directory().find(1).repacked);
  for (std::uint32_t expert = 0; expert < 200; ++expert) rig.use(0, {expert});
}

TEST(Loader, AFailedReadNamesTheFileAndTheNextRequestTriesAgain) {
  Rig rig({{4, 2, 50}}, {1});
  const checkpoint::File& file = rig.scratch.model.plan.files[0];
  std::filesystem::resize_file(file.path, file.bytes - 1);
  EXPECT_THAT([&] { rig.use(0, {3}); },
              testing::ThrowsMessage<base::Error>(HasSubstr("weights: it has become shorter")));
  EXPECT_FALSE(rig.weights.resident(3));
  rig.scratch.write_file();
  rig.use(0, {0, 3});  // the half-read expert holds the only slot, and is asked for last
}

TEST(Loader, AFileThatIsRewrittenIsNotReadUntilTheRightOneIsBack) {
  Rig rig({{4, 2, 50}}, {2});
  const checkpoint::File& file = rig.scratch.model.plan.files[0];
  rig.use(0, {0});
  std::ofstream(file.path) << std::string(file.bytes, 'x');
  EXPECT_THAT([&] { rig.use(0, {1}); },
              testing::ThrowsMessage<base::Error>(HasSubstr("weights: it has changed")));
  rig.use(0, {0});
  std::filesystem::remove(file.path);
  rig.scratch.write_file();
  rig.use(0, {1, 2});
}

TEST(Loader, AFileThatIsReplacedGoesOnBeingServed) {
  Rig rig({{4, 2, 50}}, {2});
  const checkpoint::File& file = rig.scratch.model.plan.files[0];
  std::filesystem::remove(file.path);
  std::ofstream(file.path) << std::string(file.bytes, 'x');
  rig.use(0, {1, 2});
}

TEST(Loader, FreeSlotsAreRefilledWithTheHottest) {
  Rig rig({{8, 2}}, {4});
  rig.use(0, {7});
  rig.stop_loader();
  for (const std::uint32_t expert : {0, 2, 3, 5, 6})
    rig.weights.heat()[expert] = 0.5F / (expert + 1);
  rig.start_loader();
  while (!rig.weights.resident(3)) std::this_thread::sleep_for(1ms);
  rig.stop_loader();
  Ids placed;
  for (std::uint32_t expert = 0; expert < 8; ++expert) {
    if (rig.weights.directory().find(expert).placed) placed.push_back(expert);
  }
  EXPECT_EQ(placed, (Ids{0, 2, 3, 7}));
}

TEST(Loader, ASuccessorAdoptsTheCacheAndServesWhatWasAskedOfTheDead) {
  Rig rig({{8, 2}}, {4});
  rig.use(0, {0, 1});
  rig.stop_loader();
  rig.weights.directory().set_evicting(1, true);
  const std::uint64_t before = rig.weights.bytes_read()[0];
  store::Client::Lease lease(*rig.client, 0, Ids{0, 1, 2}, Use::kDecode);
  rig.start_loader();
  rig.finish(lease, 0);
  EXPECT_EQ(rig.weights.bytes_read()[0] - before, 3U * 4 * 64 * 4);  // one expert
}

}  // namespace
}  // namespace larder::loader
