// The loader's cache and a real client, over a real segment, socket and file.

#include <gmock/gmock.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <functional>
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

// Its reads stay in flight until the test ends them, and bring no bytes.
class StalledReader final : public Reader {
 public:
  void start(const Read& read) override { held_back_.push_back(read); }
  void submit() override {
    submits += held_back_.empty() ? 0 : 1;
    for (const Read& read : std::exchange(held_back_, {})) in_flight.push_back(read);
  }
  int descriptor() const override { return -1; }
  void collect(std::vector<ReadResult>& results) override { results = std::exchange(results_, {}); }

  std::size_t depth(std::size_t drive) const {
    return std::ranges::count(in_flight, drive, &Read::drive);
  }
  void finish(std::size_t drive) {
    std::erase_if(in_flight, [&](const Read& read) {
      if (read.drive == drive) results_.push_back({read.tag, std::ssize(read.into)});
      return read.drive == drive;
    });
  }

  std::vector<Read> in_flight;
  int submits = 0;

 private:
  std::vector<Read> held_back_;
  std::vector<ReadResult> results_;
};

Ids span_of_ids(std::uint32_t first, std::uint32_t end) {
  Ids ids(end - first);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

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

// One layer of a long prompt: passes of a few experts, the last of which the next may share.
void prefill_in_passes(Rig& rig, std::uint32_t layer, std::uint32_t experts, std::mt19937& random,
                       const std::function<void()>& between) {
  rig.client->prefetch(layer, span_of_ids(0, experts), Use::kStream);
  for (std::uint32_t first = 0, end = 0; first < experts; first = end - random() % 2) {
    between();
    end = std::min<std::uint32_t>(first + 1 + random() % 3, experts);
    store::Client::Lease lease(*rig.client, layer, span_of_ids(first, end), Use::kStream);
    rig.client->prefetch(layer, span_of_ids(first, experts), Use::kStream);
    rig.finish(lease, layer);
  }
}

TEST(ReadAhead, ReadsNoExpertTwice) {
  constexpr std::uint32_t kExperts = 40;
  constexpr std::uint64_t kExpertBytes = 3 * 4 * 64 * 4;
  for (const std::uint32_t slots : {4, 12, 64}) {
    for (const bool decodes : {false, true}) {
      Rig rig({4, {kExperts, 2}}, {slots});
      std::mt19937 random(slots);
      for (std::uint32_t expert = 0; expert < slots; ++expert)  // fills the cache
        rig.use(2 + expert / kExperts, {expert % kExperts});
      const std::uint64_t bytes = rig.weights.bytes_read()[0];
      const std::uint64_t decode_misses = rig.client->decode_misses();
      for (const std::uint32_t layer : {0, 1}) {
        prefill_in_passes(rig, layer, kExperts, random, [&] {
          const std::uint32_t expert = random() % (kExperts - 1);
          if (decodes) rig.use(3, {expert, expert + 1});
        });
      }
      EXPECT_EQ((rig.weights.bytes_read()[0] - bytes) / kExpertBytes,
                2 * kExperts + rig.client->decode_misses() - decode_misses)
          << slots << " slots, decodes: " << decodes;
      EXPECT_GT(rig.weights.header().prefetches, 0U);
    }
  }
}

TEST(ReadAhead, YieldsToDecodeInACacheThatItHasFilled) {
  Rig rig({2, {16, 2}}, {4});
  rig.client->prefetch(0, span_of_ids(0, 16), Use::kStream);
  for (const std::uint32_t expert : span_of_ids(0, 4)) {
    while (!rig.weights.resident(expert)) std::this_thread::sleep_for(1ms);
  }
  rig.use(1, {5});
  EXPECT_TRUE(rig.weights.resident(2));
  EXPECT_FALSE(rig.weights.resident(3));  // which is needed last
}

TEST(ReadAhead, KeepsADriveBusyButLeavesRoomForAMiss) {
  Rig rig({2, {64, 2}}, {100});
  rig.stop_loader();
  auto owned = std::make_unique<StalledReader>();
  StalledReader& reader = *owned;
  Drives drives(rig.scratch.model.plan.files, std::move(owned), true, rig.weights.bytes_read());
  ExpertCache cache(rig.weights, drives);
  const auto miss = [&](std::uint32_t layer, Use how) {
    const store::Client::Lease lease(*rig.client, layer, Ids{0}, how);
    cache.receive(wire::Fetch{
        0, rig.weights.header().clients[0].last_serial, how == Use::kStream, {64 * layer}});
    if (how == Use::kStream) cache.receive(wire::Prefetch{true, span_of_ids(0, 64)});
    cache.advance();
  };
  miss(0, Use::kStream);
  EXPECT_EQ(reader.in_flight.size(), kQueueDepth * 3 / 4);
  EXPECT_EQ(reader.submits, 2);  // the miss, and all the others
  miss(1, Use::kDecode);
  EXPECT_EQ(reader.in_flight.size(), kQueueDepth * 3 / 4 + 3);
  reader.finish(0);
  cache.advance();
  EXPECT_TRUE(rig.weights.resident(64));
  EXPECT_EQ(reader.in_flight.size(), kQueueDepth * 3 / 4);  // it goes on after the decode step
}

TEST(ReadAhead, KeepsLittleInFlightBesideDecode) {
  for (const bool decodes : {true, false}) {
    Rig rig({{4, 1, 2800}}, {4});  // of just over 2 MiB each
    rig.stop_loader();
    Drives drives(rig.scratch.model.plan.files, std::make_unique<StalledReader>(), true,
                  rig.weights.bytes_read());
    ExpertCache cache(rig.weights, drives);
    if (decodes) rig.weights.header().clients[0].routing.push(0, Ids{0});
    cache.receive(wire::Prefetch{true, span_of_ids(0, 3)});
    cache.advance();
    EXPECT_EQ(rig.weights.header().prefetches, decodes ? 2U : 3U);
  }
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

// Sixteen slots, of which twelve can be lent, for three records each.
class Loans : public testing::Test {
 protected:
  static constexpr std::size_t kRecordBytes = 7000;

  store::Loan& loan() { return rig_.client->loan(); }

  void borrow(std::size_t records) {
    loan().ask(records, kRecordBytes);
    ASSERT_TRUE(loan().wait(60s));
  }

  Ids resident() const {
    Ids ids = span_of_ids(0, 32);
    std::erase_if(ids, [&](std::uint32_t id) { return !rig_.weights.resident(id); });
    return ids;
  }

  Rig rig_{{{32, 1}}, {16}};
};

TEST_F(Loans, TakeFreeSlotsAndThenTheColdestWhichComeBackByHeat) {
  for (std::uint32_t end = 14; end > 0; --end) rig_.use(0, span_of_ids(0, end));  // 0 is hottest
  borrow(6);
  EXPECT_EQ(loan().pieces().size(), 2U);
  EXPECT_EQ(resident(), span_of_ids(0, 14));
  {
    const store::Client::Lease lease(*rig_.client, 0, Ids{13}, Use::kStream);
    borrow(13);
  }
  EXPECT_EQ(loan().pieces().size(), 5U);
  EXPECT_EQ(resident(), (Ids{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13}));
  loan().give_back();
  EXPECT_EQ(loan().id(), 0U);
  EXPECT_TRUE(loan().pieces().empty());
  while (resident() != span_of_ids(0, 14)) std::this_thread::sleep_for(1ms);
}

TEST_F(Loans, KeepTheirBytesThroughReadsAndNewProcesses) {
  ASSERT_EQ(loan().most_records(kRecordBytes), 36U);
  EXPECT_EQ(loan().most_records(base::kMiB), 0U);
  rig_.use(0, span_of_ids(0, 16));
  borrow(36);
  const std::uint64_t id = loan().id();
  for (std::uint8_t mark = 0; const std::span<std::byte> piece : loan().pieces())
    std::memset(piece.data(), ++mark, piece.size());

  rig_.stop_loader();
  store::Client successor(rig_.scratch.instance, rig_.scratch.model);
  rig_.start_loader();
  rig_.use(0, span_of_ids(0, 32), Use::kStream);
  rig_.use(0, span_of_ids(0, 32));
  rig_.client.reset();
  EXPECT_EQ(successor.loan().id(), id);
  ASSERT_EQ(successor.loan().pieces().size(), 12U);
  for (std::uint8_t mark = 0; const std::span<std::byte> piece : successor.loan().pieces())
    EXPECT_EQ(std::ranges::count(piece, std::byte{++mark}), std::ssize(piece));

  successor.loan().ask(36, kRecordBytes);
  ASSERT_TRUE(successor.loan().wait(60s));
  EXPECT_NE(successor.loan().id(), id);
}

TEST_F(Loans, WaitForPinsAndForALoader) {
  EXPECT_FALSE(loan().wait(60s));  // nothing was asked for
  rig_.use(0, span_of_ids(0, 16));
  rig_.stop_loader();
  store::Client::Lease lease(*rig_.client, 0, span_of_ids(0, 15), Use::kStream);
  loan().ask(6, kRecordBytes);
  rig_.start_loader();
  while (!rig_.weights.header().loader_needs_slot) std::this_thread::sleep_for(1ms);
  EXPECT_FALSE(loan().wait(1ms));
  EXPECT_EQ(loan().id(), 0U);
  EXPECT_TRUE(loan().pieces().empty());
  rig_.finish(lease, 0);
  EXPECT_TRUE(loan().wait(60s));
}

TEST(Loader, LendsSlotsOfEverySizeThatHoldsARecord) {
  Rig rig({{8, 1, 4}, {8, 1, 50}, {8, 1, 100}}, {8, 6, 5});
  store::Loan& loan = rig.client->loan();
  ASSERT_EQ(loan.most_records(30'000), 2 * 2 + 3U);
  loan.ask(7, 30'000);
  ASSERT_TRUE(loan.wait(60s));
  std::vector<std::size_t> sizes;
  for (const std::span<std::byte> piece : loan.pieces()) sizes.push_back(piece.size());
  EXPECT_THAT(sizes, testing::UnorderedElementsAre(61440, 61440, 98304));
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
