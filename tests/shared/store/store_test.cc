#include <gmock/gmock.h>

#include <thread>

#include "shared/base/error.h"
#include "shared/store/storage_identity.h"
#include "shared/store/weight_store.h"
#include "tests/support/scratch_model.h"

namespace larder::store {
namespace {

using base::kGiB;
using base::kMiB;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

constexpr base::Host kHost{.ram_bytes = 64 * kGiB, .available_bytes = 32 * kGiB, .cores = 4};

// A dense layer, then routed ones of two sizes: 6, 1.5 and 3 MiB an expert.
std::vector<test::LayerShape> mixed_layers() {
  return {{1, 1, 8192}, {1, 1, 8192}, {64, 4, 2048}, {64, 4, 2048}, {64, 4, 4096}};
}

std::string refusal(const families::Model& model, const base::Sizing& sizing) {
  try {
    plan_budget(model, {sizing}, kHost);
  } catch (const base::Error& error) {
    return error.what();
  }
  return "";
}

TEST(Budget, NeverExceedsTheMemoryAndWastesLittleOfIt) {
  const test::ScratchModel scratch(mixed_layers());
  for (std::uint64_t memory = 330 * kMiB; memory < 650 * kMiB; memory += 7 * kMiB + 12345) {
    const Budget budget = plan_budget(scratch.model, {{.memory = base::Size{memory}}}, kHost);
    EXPECT_LE(budget.total_bytes, memory);
    EXPECT_GE(budget.total_bytes, memory - 10 * kMiB);
    EXPECT_GE(budget.compute.sequence_pages * 16, budget.compute.context);
  }
}

TEST(Budget, ARefusalGivesTheFigureThatWouldDo) {
  const test::ScratchModel scratch(mixed_layers());
  for (base::Sizing sizing : {base::Sizing{}, base::Sizing{.expert_cache = base::Size{.share = 1}},
                              base::Sizing{.context = 4096, .prefill_chunk = 4096}}) {
    sizing.memory = base::Size{kMiB};
    const std::string message = refusal(scratch.model, sizing);
    const std::uint64_t figure = std::stoull(message.substr(message.rfind(' ')));
    sizing.memory = base::Size{figure * kMiB};
    EXPECT_EQ(refusal(scratch.model, sizing), "");
    sizing.memory = base::Size{(figure - 3) * kMiB};
    EXPECT_THAT(refusal(scratch.model, sizing), HasSubstr("too small"));
  }
  EXPECT_THAT(refusal(scratch.model, {.context = 4097}), HasSubstr("4096"));
  EXPECT_THAT(refusal(scratch.model, {.expert_cache = base::Size{kMiB}}), HasSubstr("10788K"));
}

TEST(Budget, TheDefaultsMakeRoomForACacheOfAGivenSize) {
  test::ScratchModel scratch(mixed_layers());
  scratch.model.max_context = 1 << 20;
  const base::Sizing sizing{.memory = base::Size{712 * kMiB},
                            .expert_cache = base::Size{.share = 1}};
  EXPECT_EQ(refusal(scratch.model, sizing), "");
}

TEST(Budget, AStretchTakesSpareMemoryOrElseWhatTheCacheCanLend) {
  const test::ScratchModel scratch({{256, 4, 8192}});
  const auto grant = [&](const base::Sizing& sizing) {
    return plan_budget(scratch.model, {sizing}, kHost).compute;
  };
  const ComputeGrant tight = grant({.memory = base::Size{504 * kMiB}, .context = 4096});
  EXPECT_EQ(tight.stretch, 4096);
  EXPECT_LT(tight.parking_bytes, 8 * kMiB);
  const ComputeGrant roomy = grant({.expert_cache = base::Size{}, .context = 4096});
  EXPECT_EQ(roomy.stretch, 4096);
  EXPECT_GT(roomy.parking_bytes, 4096 * 2 * sizeof(float) * scratch.model.hidden);
  EXPECT_EQ(grant({.expert_cache = base::Size{.share = 1}}).stretch, 0);
}

TEST(Budget, AnyMemoryAboveTheLeastIsEnough) {
  const test::ScratchModel scratch({{32, 2, 32768}});  // 24 MiB an expert
  const std::uint64_t least = least_memory(scratch.model, {}, kHost);
  for (std::uint64_t memory = least; memory < least + 64 * kMiB; memory += kMiB) {
    EXPECT_EQ(refusal(scratch.model, {.memory = base::Size{memory}}), "");
  }
}

TEST(Budget, SlotsGoFirstToTheExpertsThatEveryTokenUses) {
  const test::ScratchModel scratch(mixed_layers());
  const auto slots = [&](base::Size size) {
    return plan_budget(scratch.model, {{.expert_cache = size}}, kHost).slots;
  };
  EXPECT_THAT(slots({}), ElementsAre(1, 1, 1));
  EXPECT_THAT(slots({.share = 0.5}), ElementsAre(2, 62, 31));
  EXPECT_THAT(slots({.share = 1}), ElementsAre(2, 128, 64));
  EXPECT_THAT(slots({.bytes = 8 * kGiB}), ElementsAre(2, 128, 64));
}

void add_states(families::Model& model) {
  model.slots.push_back({.kind = families::Slot::Kind::kFloats, .floats = 1 << 18});
}

TEST(Budget, WhatTheExpertsDoNotNeedHoldsConversationsUpToABound) {
  test::ScratchModel scratch(mixed_layers());
  add_states(scratch.model);
  const auto within = [&](std::uint64_t memory) {
    return plan_budget(scratch.model, {{.memory = base::Size{memory}}}, kHost);
  };
  const Budget large = within(32 * kGiB);
  EXPECT_EQ(large.compute.sequence_pages * 16, 64 * large.compute.context);
  EXPECT_EQ(large.compute.states, 1024);
  for (std::uint64_t memory = 900 * kMiB; memory < 1040 * kMiB; memory += 13 * kMiB + 12345) {
    const Budget budget = within(memory);
    EXPECT_EQ(budget.slots, large.slots);
    EXPECT_LE(budget.total_bytes, memory);
    EXPECT_GE(budget.total_bytes, memory - 4 * kMiB);
  }
  // A bound above the RAM is no reason to plan for more than there is.
  const base::Host small{.ram_bytes = kGiB, .available_bytes = kGiB, .cores = 4};
  EXPECT_LT(plan_budget(scratch.model, {{.memory = base::Size{8 * kGiB}}}, small).total_bytes,
            kGiB);
}

TEST(Budget, KvCacheSetsTheRoomForConversations) {
  test::ScratchModel scratch(mixed_layers());
  scratch.model.max_context = 1 << 20;
  add_states(scratch.model);
  const auto budget_for = [&](base::Size size) {
    return plan_budget(scratch.model, {{.memory = base::Size{640 * kMiB}, .kv_cache = size}},
                       kHost);
  };
  const Budget small = budget_for({32 * kMiB}), large = budget_for({.share = 0.25});
  EXPECT_EQ(small.parts.sequence_bytes, 32 * kMiB);
  EXPECT_EQ(large.parts.sequence_bytes, 160 * kMiB);
  EXPECT_EQ(small.compute.context, 16 * small.compute.sequence_pages);
  EXPECT_GT(large.compute.states, small.compute.states);
  EXPECT_LT(large.parts.expert_cache_bytes, small.parts.expert_cache_bytes - 100 * kMiB);

  base::Sizing sizing{.kv_cache = base::Size{kMiB}, .context = 7000};
  const std::string message = refusal(scratch.model, sizing);
  ASSERT_THAT(message, HasSubstr("7000 tokens needs --kv-cache"));
  sizing.kv_cache->bytes = std::stoull(message.substr(message.rfind(' '))) * base::kKiB;
  EXPECT_EQ(plan_budget(scratch.model, {sizing}, kHost).compute.sequence_pages, 438);
  --sizing.kv_cache->bytes;
  EXPECT_THAT(refusal(scratch.model, sizing), HasSubstr("too small"));
  EXPECT_THAT(refusal(scratch.model, {.kv_cache = base::Size{.share = 1}}), HasSubstr("90%"));
}

// Forty layers, each with a shared expert of 12 MiB.
void add_shared_experts(families::Model& model) {
  constexpr std::uint32_t kWidth = 16384;
  std::uint32_t index = 0;
  const auto matrix = [&](std::uint32_t rows, std::uint32_t columns) {
    model.plan.dense.push_back(
        {.id = {.layer = index},
         .stored = {.rows = rows, .columns = columns, .range = {0, 0, 4 * kMiB}},
         .use = families::DenseUse::kProduct});
    return families::Linear{static_cast<families::WeightId>(model.plan.dense.size() - 1)};
  };
  for (families::Layer& layer : model.layers) {
    families::SharedExpert shared;
    shared.width = kWidth;
    shared.gate = matrix(kWidth, model.hidden);
    shared.up = matrix(kWidth, model.hidden);
    shared.down = matrix(model.hidden, kWidth);
    std::get<families::FeedForward>(layer.branches.front().block).shared.push_back(shared);
    ++index;
  }
}

TEST(Budget, DenseWeightsStreamOnlyAsFarAsTheyMust) {
  test::ScratchModel scratch(std::vector<test::LayerShape>(40));
  add_shared_experts(scratch.model);
  const auto within = [&](std::uint64_t memory) {
    return plan_budget(scratch.model, {{.memory = base::Size{memory}}}, kHost);
  };
  const std::uint64_t least = least_memory(scratch.model, {}, kHost);
  const std::uint64_t resident = least_resident_memory(scratch.model, {}, kHost);
  EXPECT_NEAR(resident - least, (480 - 24) * kMiB, 6 * kMiB);
  EXPECT_THAT(within(resident).streamed, testing::IsEmpty());
  EXPECT_EQ(within(least).streamed.size(), 40);
  for (std::uint64_t memory = least; memory < resident; memory += 17 * kMiB) {
    const Budget budget = within(memory);
    const std::uint64_t streamed = stored_bytes(scratch.model.plan, budget.streamed);
    EXPECT_LE(budget.total_bytes, memory);
    EXPECT_LE(streamed, resident - memory + memory / 25 + (24 + 12 + 6) * kMiB);
    EXPECT_TRUE(std::ranges::is_sorted(budget.streamed));
  }
  EXPECT_THAT(refusal(scratch.model, {.memory = base::Size{least - 3 * kMiB}}),
              HasSubstr(fmt::format("--memory {}M, and {}M to", least / kMiB, resident / kMiB)));

  for (families::DenseWeight& weight : scratch.model.plan.dense)
    weight.type = kernels::WeightType::kQ8_0;
  EXPECT_THAT(streamable_groups(scratch.model), testing::IsEmpty());
}

TEST(Budget, DenseWeightsStreamRatherThanStarvePrompts) {
  test::ScratchModel scratch(std::vector<test::LayerShape>(40, {64, 4, 8192}));
  add_shared_experts(scratch.model);
  // Chunks this short leave a stretch as the only way to read the experts seldom.
  base::BudgetOptions options{{.context = 4096, .prefill_chunk = 32}};
  const std::uint64_t resident = least_resident_memory(scratch.model, options, kHost);
  for (std::uint64_t memory = resident - 64 * kMiB; memory < resident + 16 * kMiB; memory += kMiB) {
    options.sizing.memory = base::Size{memory};
    const Budget budget = plan_budget(scratch.model, options, kHost);
    EXPECT_LE(budget.total_bytes, memory);
    EXPECT_GE(budget.compute.pass_tokens(), 1024) << memory;
    EXPECT_EQ(budget.streamed.empty(), memory >= resident) << memory;
  }
}

void expect_none_to_stream_for_prompts(const families::Model& model, unsigned gpus) {
  base::BudgetOptions options{{.context = 4096, .prefill_chunk = 32}};
  options.gpus = gpus;
  options.sizing.memory = base::Size{least_resident_memory(model, options, kHost)};
  const Budget budget = plan_budget(model, options, kHost);
  EXPECT_THAT(budget.streamed, testing::IsEmpty());
  EXPECT_LT(budget.compute.pass_tokens(), 1024);
}

TEST(Budget, DenseWeightsStayIfStreamingWouldMakeNoRoom) {
  test::ScratchModel scratch(std::vector<test::LayerShape>(1, {64, 4, 8192}));
  add_shared_experts(scratch.model);
  expect_none_to_stream_for_prompts(scratch.model, 0);
}

TEST(Budget, DenseWeightsDoNotLeaveAGpuForThatRoom) {
  test::ScratchModel scratch(std::vector<test::LayerShape>(40, {64, 4, 8192}));
  add_shared_experts(scratch.model);
  if (least_memory(scratch.model, {.gpus = 1}, kHost) == least_memory(scratch.model, {}, kHost))
    GTEST_SKIP() << "this build has no GPU back end";
  expect_none_to_stream_for_prompts(scratch.model, 1);
}

TEST(WeightSegment, OutlivesItsMappingAndKnowsItsCheckpoint) {
  const test::ScratchModel scratch({{8, 2}});
  WeightSegment::create(scratch.instance, scratch.model, {.slots = {3}}).heat()[1] = 7;

  auto segment = Segment::attach(scratch.instance, SegmentKind::kWeights);
  ASSERT_TRUE(segment);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(segment->bytes().data()) % kHugePageBytes, 0U);
  EXPECT_EQ(WeightSegment::mismatch(*segment, scratch.model), std::nullopt);
  families::Model other = scratch.model;
  ++other.plan.files[0].modified_ns;
  EXPECT_THAT(
      WeightSegment(*Segment::attach(scratch.instance, SegmentKind::kWeights), other).objection(),
      Optional(HasSubstr("weights has changed")));
  ++other.plan.dense[0].stored.range.offset;
  EXPECT_THAT(WeightSegment::mismatch(*segment, other), Optional(HasSubstr("load plan")));
  ++other.fingerprint;
  EXPECT_THAT(WeightSegment::mismatch(*segment, other), Optional(HasSubstr("checkpoint")));
  EXPECT_EQ(WeightSegment(std::move(*segment), scratch.model).heat()[1], 7);

  remove_segments(scratch.instance);
  EXPECT_FALSE(Segment::attach(scratch.instance, SegmentKind::kWeights));
}

TEST(StorageIdentity, CoversWhatChangesStoredBytesAndNoOtherSetting) {
  const test::ScratchModel scratch({{8, 2}});
  const auto identity_after = [&](const std::function<void(families::LoadPlan&)>& change) {
    families::LoadPlan plan = scratch.model.plan;
    change(plan);
    return storage_identity(plan, ExpertTable(plan));
  };
  const std::uint64_t plain = identity_after([](auto&) {});
  EXPECT_EQ(identity_after([](auto& plan) { plan.rope_scaling = R"({"factor":2})"; }), plain);
  EXPECT_NE(identity_after([](auto& plan) { plan.dense[0].transposed = true; }), plain);
  EXPECT_NE(identity_after([](auto& plan) { plan.dense[0].type = kernels::WeightType::kQ8_0; }),
            plain);
  EXPECT_NE(
      identity_after([](auto& plan) { plan.dense[0].adjustment = families::Adjustment::kPlusOne; }),
      plain);
}

TEST(ExpertTable, ACacheOfAnySizeIsAPrefixOfTheArena) {
  const test::ScratchModel scratch(mixed_layers());
  const ExpertTable experts(scratch.model.plan);
  std::vector<std::uint32_t> before(experts.size_classes().size(), 1);
  for (std::uint64_t bytes = experts.arena_bytes(before); bytes < 4 * kGiB; bytes += kMiB + 1) {
    const std::vector<std::uint32_t> slots = experts.slots_within(bytes);
    std::uint64_t sum = 0;
    for (std::size_t i = 0; i < slots.size(); ++i) {
      ASSERT_GE(slots[i], before[i]);
      sum += slots[i] * experts.size_classes()[i].slot_bytes;
    }
    ASSERT_EQ(experts.arena_bytes(slots), sum);
    ASSERT_LE(sum, bytes);
    before = slots;
  }
  EXPECT_THAT(before, ElementsAre(2, 128, 64));
}

TEST(Directory, ASlotIsNeverReusedUnderAPin) {
  std::vector<DirectoryEntry> entries(2);
  Directory directory(entries);
  std::atomic<ExpertId> slot_contents = 0;
  directory.place(0, 0);
  directory.publish(0, 0);
  const std::jthread loader([&](const std::stop_token& stop) {
    for (ExpertId resident = 0; !stop.stop_requested();) {
      if (!directory.try_evict(resident)) continue;
      resident = 1 - resident;
      directory.place(resident, 0);
      slot_contents = resident;
      directory.publish(resident, 0);
    }
  });
  for (int turn = 0, uses = 0; uses < 20000; ++turn) {
    const ExpertId expert = turn % 2;
    directory.pin(0, expert);
    if (directory.find(expert).holds(1)) {
      for (int look = 0; look < 20; ++look) {
        ASSERT_EQ(slot_contents, expert);
        ASSERT_TRUE(directory.find(expert).placed);
      }
      ++uses;
    }
    directory.unpin(0, expert);
  }
}

TEST(RoutingRing, WrapsAndDropsWhatDoesNotFit) {
  const auto ring = std::make_unique<RoutingRing>();
  const std::vector<ExpertId> many(30000, 5);
  std::vector<ExpertId> routed;
  for (std::uint32_t layer = 0; layer < 9; layer += 3) {
    for (std::uint32_t i = 0; i < 3; ++i) ring->push(layer + i, many);
    EXPECT_EQ(ring->pop(routed), layer);
    EXPECT_EQ(ring->pop(routed), layer + 1);
    EXPECT_EQ(routed, many);
    EXPECT_EQ(ring->pop(routed), std::nullopt);
  }
}

}  // namespace
}  // namespace larder::store
