// The loader's cache and a real client, over a real segment, socket and file.

#include <gmock/gmock.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>

#include "services/loader/dense_loader.h"
#include "services/loader/expert_cache.h"
#include "shared/base/error.h"
#include "shared/policy/replay.h"
#include "shared/store/client.h"
#include "tests/support/scratch_model.h"

namespace larder::loader {
namespace {

using namespace std::chrono_literals;
using store::Use;
using testing::HasSubstr;
using Ids = std::vector<std::uint32_t>;

// Real reads, but of at most 5,000 bytes each. Every third is interrupted, and one fails.
class FlakyReader final : public Reader {
 public:
  void start(const Read& read) override {
    const ssize_t got = ::pread(read.descriptor, read.into.data(),
                                std::min<std::size_t>(read.into.size(), 5000), read.offset);
    ++reads_;
    results_.push_back({read.tag, reads_ % 3 == 0 ? -EINTR : reads_ == 20 ? -EIO : got});
    ::eventfd_write(event_.get(), 1);
  }
  int descriptor() const override { return event_.get(); }
  void collect(std::vector<ReadResult>& results) override {
    eventfd_t count = 0;
    ::eventfd_read(event_.get(), &count);
    results = std::exchange(results_, {});
  }

 private:
  base::Descriptor event_{::eventfd(0, EFD_NONBLOCK)};
  std::vector<ReadResult> results_;
  int reads_ = 0;
};

enum class Way { kUring, kThreads, kFlaky };

class Rig {
 public:
  Rig(const std::vector<test::LayerShape>& layers, const Ids& slots, Way way = Way::kThreads)
      : scratch(layers),
        weights(store::WeightSegment::create(scratch.instance, scratch.model, {.slots = slots})),
        way_(way) {
    scratch.write_file();
    start_loader();
    client.emplace(scratch.instance, scratch.model);
  }

  void start_loader() {
    loader_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  }
  void stop_loader() { loader_ = {}; }

  // As compute would, checking every byte.
  void use(std::uint32_t layer, const Ids& experts, Use how = Use::kDecode) {
    store::Client::Lease lease(*client, layer, experts, how);
    finish(lease, layer);
  }

  void finish(store::Client::Lease& lease, std::uint32_t layer) const {
    while (!lease.done()) {
      const auto ready = lease.ready(10ms);
      for (const std::uint32_t expert : ready) {
        const auto& parts = scratch.model.plan.layers[layer].experts[expert].parts;
        for (std::size_t i = 0; i < parts.size(); ++i) {
          ASSERT_TRUE(test::ScratchModel::holds(lease.part(expert, i), parts[i]));
        }
      }
      lease.release(ready);
    }
  }

  test::ScratchModel scratch;
  store::WeightSegment weights;
  std::optional<store::Client> client;

 private:
  void serve(const std::stop_token& stop) {
    const auto lock = base::FileLock::wait_for(scratch.instance.folder() / "loader.lock");
    Drives drives(scratch.model.plan.files,
                  way_ == Way::kUring     ? make_uring_reader(lock.descriptor())
                  : way_ == Way::kThreads ? make_thread_reader()
                                          : std::make_unique<FlakyReader>(),
                  way_ != Way::kFlaky, weights.bytes_read());
    wire::Server server(scratch.instance.endpoint("loader"));
    if (!weights.header().dense_ready) {
      for (DenseLoader dense(weights, drives); dense.advance();)
        server.wait(10ms, drives.descriptor());
      weights.header().dense_ready = true;
    }
    ExpertCache cache(weights, drives);
    ++weights.header().loader_epoch;
    while (!stop.stop_requested()) {
      while (const auto received = server.try_receive()) cache.receive(received->message);
      if (!cache.advance()) server.wait(50ms, drives.descriptor());
    }
  }

  Way way_;
  std::jthread loader_;
};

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
                                              kMaxReadsInFlight * base::kMiB);
  const std::span<std::byte> bytes = segment.bytes();
  const pid_t child = ::fork();
  if (child == 0) {
    const auto lock = base::FileLock::wait_for(lock_path);
    std::atomic<std::uint64_t> counter;
    Drives drives(scratch.model.plan.files, make_uring_reader(lock.descriptor()), true,
                  {&counter, 1});
    for (std::size_t i = 0; i < kMaxReadsInFlight; ++i)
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

// For layer 1, into twelve slots that layer 2 has filled.
class Prefetches : public testing::Test {
 protected:
  explicit Prefetches(std::uint32_t top_k = 1) : rig_({{1, 1}, {16, top_k}, {16, top_k}}, {12}) {}

  static Ids first(std::uint32_t count) {
    Ids ids(count);
    std::iota(ids.begin(), ids.end(), 0);
    return ids;
  }

  void SetUp() override {
    rig_.use(2, first(12));
    rig_.stop_loader();
  }

  void warm_residents() {
    for (const std::uint32_t expert : first(12))
      rig_.weights.heat()[rig_.weights.experts().first_of_layer(2) + expert] = 0.5F;
  }

  // Returns once the loader has done all that it will about the prefetch.
  void prefetch(const Ids& experts, Use how = Use::kDecode) {
    Drives drives(rig_.scratch.model.plan.files, make_thread_reader(), true,
                  rig_.weights.bytes_read());
    ExpertCache cache(rig_.weights, drives);
    wire::Prefetch message{how == Use::kStream, experts};
    for (std::uint32_t& id : message.experts) id += rig_.weights.experts().first_of_layer(1);
    cache.receive(message);
    const auto is_loading = [&](std::uint32_t id) {
      return rig_.weights.directory().find(id).placed && !rig_.weights.resident(id);
    };
    do cache.advance();
    while (std::ranges::any_of(message.experts, is_loading));
  }

  Rig rig_;
  store::WeightHeader& header_ = rig_.weights.header();
};

TEST_F(Prefetches, AreAdmittedToAFullCacheOfColdExpertsAndAreNotHits) {
  prefetch({5, 6});
  EXPECT_EQ(header_.prefetches, 2U);
  const std::uint64_t bytes = rig_.weights.bytes_read()[0];
  rig_.use(1, {6});
  EXPECT_EQ(rig_.weights.bytes_read()[0], bytes);
  EXPECT_EQ(header_.prefetches_used, 1U);
  EXPECT_EQ(header_.hits, 0U);
}

TEST_F(Prefetches, AreRefusedByAFullCacheOfWarmExperts) {
  warm_residents();
  prefetch({5, 6});
  EXPECT_EQ(header_.prefetches, 0U);
}

TEST_F(Prefetches, DoNotEvictEachOther) {
  prefetch(first(16));
  EXPECT_EQ(header_.prefetches, 12U);
  EXPECT_TRUE(rig_.weights.resident(1));
}

TEST_F(Prefetches, InPrefillStayWithinTheStreamingSlots) {
  prefetch(first(16), Use::kStream);
  EXPECT_EQ(header_.prefetches, 3U);
}

class PrefetchesInACacheOfTwoTokens : public Prefetches {
 protected:
  PrefetchesInACacheOfTwoTokens() : Prefetches(2) {}
};

class PrefetchesInACacheSmallerThanAToken : public Prefetches {
 protected:
  PrefetchesInACacheSmallerThanAToken() : Prefetches(8) {}
};

TEST_F(PrefetchesInACacheOfTwoTokens, TakeThePlaceOfWarmExperts) {
  warm_residents();
  prefetch({5, 6});
  EXPECT_EQ(header_.prefetches, 2U);
}

TEST_F(PrefetchesInACacheOfTwoTokens, WaitForASlot) {
  Drives drives(rig_.scratch.model.plan.files, make_thread_reader(), true,
                rig_.weights.bytes_read());
  ExpertCache cache(rig_.weights, drives);
  store::Client::Lease lease(*rig_.client, 2, first(12), Use::kDecode);
  cache.receive(wire::Prefetch{false, {5}});
  cache.advance();
  EXPECT_EQ(header_.prefetches, 0U);
  EXPECT_TRUE(header_.loader_needs_slot);
  lease.release(Ids{0});
  cache.advance();
  ASSERT_EQ(header_.prefetches, 1U);
  while (!rig_.weights.resident(5)) cache.advance();
}

TEST_F(PrefetchesInACacheSmallerThanAToken, InPrefillMayTakeEverySlot) {
  prefetch(first(16), Use::kStream);
  EXPECT_EQ(header_.prefetches, 12U);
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
