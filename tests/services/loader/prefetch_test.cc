// Reads that nobody waits for yet: prefetches, and reading ahead in a stretch.

#include <functional>
#include <random>

#include "tests/services/loader/rig.h"

namespace larder::loader {
namespace {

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

TEST(ReadAhead, CountsAsOneMissHoweverLateTheLoaderHearsOfItsUse) {
  Rig rig({{4, 1}}, {4});
  rig.client->prefetch(0, Ids{2}, Use::kStream);
  while (!rig.weights.resident(2)) std::this_thread::sleep_for(1ms);
  rig.stop_loader();
  rig.use(0, {2}, Use::kStream);
  rig.use(0, {2});
  EXPECT_EQ(rig.weights.header().misses, 1U);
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

}  // namespace
}  // namespace larder::loader
