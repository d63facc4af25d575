// Holds every op on every back end to its reference, bit for bit.
#include <gmock/gmock.h>

#include "shared/program/blocks/blocks.h"
#include "tests/services/compute/programs/rig.h"

namespace larder::compute {
namespace {

using kernels::Gating;
using ops::Value;
using testing::IsEmpty;

// A toy, and a program on it. The sequences start at nothing, and just before the end of a page, of
// a span and of two spans.
struct Bench : Toy {
  Value random(std::uint32_t width, float mean = 0) {
    const Value x = b.buffer(width);
    b.emit(ops::Embed{numbers(kVocabulary, width, mean), x});
    return x;
  }

  ops::Attend attention(const ops::Slot& shape, std::uint32_t heads, std::uint32_t value_width) {
    const std::uint32_t key_width = shape.key_width > 0 ? shape.key_width : shape.value_width;
    ops::Attend op{random(heads * key_width), b.buffer(heads * value_width), heads, 0.4F,
                   slot(shape)};
    op.keys = shape.key_width > 0 ? random(shape.heads * key_width) : Value{};
    op.values = random(shape.heads * shape.value_width);
    if (shape.kind == ops::Slot::Kind::kPages)
      b.emit(ops::AppendKv{op.slot, std::exchange(op.keys, {}), std::exchange(op.values, {})});
    return op;
  }

  // With an entry for each `ratio` tokens.
  ops::SlotId entries(std::uint32_t width, std::uint32_t ratio) {
    const ops::SlotId id = slot({.value_width = width, .ratio = ratio});
    b.emit(ops::AppendKv{id, {}, random(width)});
    return id;
  }

  Value select(ops::SelectKeys op) {
    op.queries = random(3 * 24);
    op.head_weights = random(3);
    op.output = b.buffer((op.top_k + 1) * model.slots[op.slot].ratio, ops::Type::kU32);
    b.emit(op);
    return op.output;
  }

  // A second layer gives the first one something to prefetch.
  void experts(const FeedForward& network) {
    add_layer({network});
    add_layer({this->network({.width = 32}, 4, 2)});
    emit_block(b, model.feed_forward(0), random(kHidden));
  }

  program::Builder b{model};
  Schedule schedule{{0, 13, 250, 509}, {{5, 6, 9, 2}, {1, 1, 1, 1}, {0, 0, 0, 1}, {13, 0, 2, 2}}};
};

constexpr auto kRingSlot = ops::Slot::Kind::kRing;

struct OpCase {
  const char* name;
  void (*emit)(Bench& t);
  std::set<std::string> left_to_host;  // by GPUs
};

void PrintTo(const OpCase& each, std::ostream* out) { *out << each.name; }

const OpCase kOpCases[] = {
    {"EmbedConstantCopy",
     [](Bench& t) {
       t.b.emit(ops::Embed{t.linear(kVocabulary, 96, WeightType::kQ4_0).weight, t.b.buffer(96)});
       t.b.emit(ops::Copy{t.random(3 * 11), t.b.constant({1, 2}, 3 * 9), 3, 5, 4, 2});
     }},
    {"Map",
     [](Bench& t) {
       using enum ops::Map::Kind;
       using enum kernels::Rounding;
       for (const auto kind : {kScale, kDivide, kClamp, kAddBias, kLengthScale, kLogPosition})
         t.b.emit(ops::Map{kind, t.random(37), 0.7F, 15, t.numbers(1, 37)});
       for (const auto rounding : {kFp8, kMxFp4, kNvFp4}) t.b.round(t.random(45), rounding);
     }},
    {"Clip",
     [](Bench& t) {
       t.b.emit(ops::Map{
           .kind = ops::Map::Kind::kClip, .values = t.random(37), .number = 0.7F, .least = -0.2F});
     },
     {"clip", "embed"}},
    {"Spans",
     [](Bench& t) {
       t.schedule = {.starts = {0, 13, 250, 480},
                     .steps = {{5, 6, 9, 2}, {1, 1, 1, 1}, {0, 0, 0, 37}, {0, 11, 0, 0}},
                     .has_spans = true};
       t.b.emit(ops::Embed{t.numbers(kVocabulary, 37), t.b.buffer(37), 1.5F, t.norm(37), true});
       t.rope.axes.resize(t.rope.frequencies.size(), 2);
       t.rope.axes.at(0) = 0;
       t.rope.axes.at(1) = 1;
       t.b.rotate(t.random(3 * 13), t.rope, {.heads = 3, .ratio = 2});
       for (const std::uint32_t window : {0, 20}) {
         ops::Attend op =
             t.attention({.heads = 2, .key_width = 24, .value_width = 24, .window = window}, 4, 24);
         op.span_rows = 37;
         t.b.emit(op);
       }
     }},
    {"Normalise",
     [](Bench& t) {
       t.b.norm(t.random(3 * 37), t.norm(37));
       t.b.normalise(t.random(50).slice(3, 37), t.layer_norm(37));
       t.b.norm(t.random(3 * 19), ops::Norm{.epsilon = 1e-6F, .run = 19});
       t.b.normalise(t.random(300), ops::Norm{t.numbers(1, 300), 1e-8F, 0, {}, true});
       // Some runs are longer than this, and some shorter.
       t.b.normalise(t.random(3 * 19), ops::Norm{t.numbers(3, 19), 1e-6F, 19, {}, true, 1.4F});
       t.b.norm(t.random(3 * 19), ops::Norm{.epsilon = 1e-6F, .run = 19, .most_length = 2.5F});
     }},
    {"Multiply",
     [](Bench& t) {
       for (const std::uint32_t parts : {1, 3, 3 * 47}) {
         t.b.multiply(t.random(3 * 47), t.numbers(1, parts));
         t.b.emit(ops::Multiply{t.random(3 * 47), t.random(parts)});
       }
     }},
    {"Activate",
     [](Bench& t) {
       for (int kind = 0; kind <= Gating::kSoftCap; ++kind) {
         const Gating gating(static_cast<Gating::Kind>(kind), 2, 0.5F);
         t.b.activate(t.b.scale(t.random(37), 9), gating, t.random(37));
         t.b.activate(t.random(37), gating);
       }
     }},
    {"Sums",
     [](Bench& t) {
       t.b.add(t.random(1500), t.random(1500), 0.3F);  // wide enough for several threads
       t.b.emit(ops::Add{t.random(3 * 37), t.random(37), t.random(3)});
       t.b.emit(ops::CheckFinite{t.b.weighted_sum(t.random(3 * 37), t.random(3))});
     }},
    {"MatMul",
     [](Bench& t) {
       using enum WeightType;
       t.b.linears(t.random(256), t.linear(37, 256, kQ4_K), t.linear(48, 256, kQ8_0),
                   t.linear(1, 256, kBF16), t.linear(19, 256, kF16), t.linear(33, 256, kQ6_K));
       t.b.linear(t.random(37), t.biased(70, 37));
     }},
    {"HeadMatMul",
     [](Bench& t) {
       const Value output = t.b.constant({7}, 5 * 21);
       t.b.emit(ops::HeadMatMul{t.head_matrices(5, 19, 32), 5, t.random(5 * 40), output});
       t.b.emit(ops::HeadMatMul{t.head_matrices(3, 17, 7), 3, t.random(21), t.b.buffer(3 * 17)});
     }},
    {"Rope",
     [](Bench& t) {
       t.b.rotate(t.random(3 * 13), t.rope, {3});
       t.b.rotate(t.random(3 * 13), t.rope, {3, 5, ops::RopePairing::kAdjacent, 4, true});
     }},
    {"GroupedQueryAttention",
     [](Bench& t) {
       t.b.emit(t.attention({.heads = 2, .key_width = 40, .value_width = 24}, 6, 24));
     }},
    {"WindowSinksAndBiases",
     [](Bench& t) {
       for (const auto kind : {ops::Slot::Kind::kPages, kRingSlot}) {
         ops::Attend op = t.attention({kind, 2, 24, 19, 1, 21}, 4, 19);
         op.sinks = t.numbers(1, 4);
         op.bias = {t.numbers(3, 9), 9, t.random(4 * 3)};
         t.b.emit(op);
         op = t.attention({kind, 2, 24, 19, 1, 21}, 4, 19);
         op.row_sinks = t.random(4);
         t.b.emit(op);
       }
     }},
    {"RingLongerThanASpan",
     [](Bench& t) { t.b.emit(t.attention({kRingSlot, 1, 8, 8, 1, 270}, 2, 8)); }},
    {"LatentAttention", [](Bench& t) { t.b.emit(t.attention({.value_width = 40}, 3, 32)); }},
    {"OneSpanForManyHeads",
     [](Bench& t) {
       t.schedule = {{3}, {{1}, {2}}};
       t.b.emit(t.attention({.value_width = 40}, 32, 32));
     }},
    {"SelectedKeys",
     [](Bench& t) {
       ops::Attend op = t.attention({.heads = 2, .key_width = 8, .value_width = 8}, 2, 8);
       op.selected = t.select({.slot = t.entries(24, 4), .top_k = 65, .selects_tokens = true});
       t.b.emit(op);
       const ops::SlotId keys = t.slot({.key_width = 24});
       t.b.emit(ops::AppendKv{keys, t.random(24)});
       op.selected = t.select({.slot = keys, .top_k = 7});
       t.b.emit(op);
     }},
    {"CompressedEntries",
     [](Bench& t) {
       ops::Attend op = t.attention({kRingSlot, 1, 0, 40, 1, 8}, 3, 40);
       op.compressed = t.entries(40, 3);
       t.b.emit(op);
       op.selected = t.select({.slot = t.entries(24, 3), .top_k = 5});
       t.b.emit(op);
     }},
    {"BlockRows",
     [](Bench& t) {
       t.schedule.steps = {{5, 5, 5, 5}, {0, 0, 5, 0}};
       ops::Attend op = t.attention({kRingSlot, 1, 0, 40, 1, 8}, 3, 40);
       op.block_rows = 5;
       t.b.emit(op);
     }},
    {"AppendToARing",
     [](Bench& t) {
       t.b.emit(ops::AppendKv{t.slot({kRingSlot, 1, 0, 40, 1, 20}), {}, t.random(40), true});
     }},
    {"CandidateBlocks",
     [](Bench& t) {
       const Value candidates = t.b.buffer(3, ops::Type::kU32);
       for (const bool makes : {true, false}) {
         t.select({.slot = t.entries(24, 2),
                   .top_k = 6,
                   .blocks = ops::CandidateBlocks{5, 3, makes},
                   .candidates = candidates});
       }
     }},
    {"SelectedBlocks",
     [](Bench& t) {
       ops::Attend op = t.attention({.key_width = 8, .value_width = 8}, 2, 8);
       const ops::SlotId keys = t.slot({.key_width = 24});
       t.b.emit(ops::AppendKv{keys, t.random(24)});
       op.selected =
           t.select({.slot = keys, .top_k = 15, .blocks = ops::CandidateBlocks{5, 3, true, true}});
       t.b.emit(op);
     }},
    {"Compress",
     [](Bench& t) {
       t.b.emit(ops::Compress{t.random(19), {}, t.b.buffer(19), {}, 3, t.state(3 * 19)});
       t.b.emit(ops::Compress{t.random(140), t.random(140), t.b.buffer(70), t.numbers(4, 140), 4,
                              t.state(3 * 140)});
     }},
    {"Convolve",
     [](Bench& t) {
       const Value x = t.b.convolve(t.random(700), t.convolution(700));
       t.b.convolve(x.slice(5, 37), t.convolution(37, 3));
       t.b.scale(x, 2);
       const ops::Convolution dynamic = t.convolution(3 * 37);
       t.b.convolve(t.random(3 * 37), dynamic, t.random(3 * dynamic.taps));
     }},
    {"DecayAndDeltaRule",
     [](Bench& t) {
       for (const bool by_channel : {false, true}) {
         const Value x = t.b.scale(t.random(2 * 24 + 64), 0.3F);
         const Value decays = t.random(by_channel ? 4 * 12 : 4);
         t.b.emit(ops::Decay{decays, t.numbers(1, 4, -2), 4,
                             by_channel ? std::optional(-5.0F) : std::nullopt});
         t.b.emit(ops::DeltaRule{x.slice(0, 24), x.slice(24, 24), x.slice(48, 64), decays,
                                 t.random(4), t.b.buffer(64), 2, by_channel, t.state(12 * 64)});
       }
     }},
    {"SoftplusAndMamba",
     [](Bench& t) {
       const Value x = t.random(2 * 24 + 4 * 80), steps = t.random(4);
       t.b.emit(ops::Softplus{t.b.scale(steps, 9)});
       t.b.emit(ops::DeltaRule{x.slice(0, 24), x.slice(24, 24), x.slice(48, 4 * 80), t.random(4),
                               steps, t.b.buffer(4 * 80), 2, false, t.state(12 * 4 * 80), true});
     }},
    {"Streams",
     [](Bench& t) {
       const Value streams = t.random(3 * 270), logits = t.random(15);
       t.b.emit(ops::HyperWeights{t.random(3), 3, t.numbers(1, 3), t.numbers(1, 1), 1e-6F, 0});
       t.b.emit(ops::HyperWeights{logits, 3, t.numbers(1, 15), t.numbers(1, 3), 1e-6F, 4});
       t.b.emit(
           ops::HyperWeights{t.random(6), 3, t.numbers(1, 6), t.numbers(1, 2), 1e-3F, 0, 1.5F});
       t.b.emit(ops::MixStreams{streams, logits.slice(6, 9), 3});
       t.b.emit(ops::DepthWeights{t.norm(270), t.numbers(1, 270), streams, t.b.buffer(270),
                                  t.b.buffer(3), 0.3F});
       t.b.emit(ops::GateByMatch{t.random(3 * 37), t.random(3 * 37), t.random(37)});
     }},
    {"NgramTable",
     [](Bench& t) {
       t.schedule.steps.push_back({0, 260, 1, 0});  // more than one request holds
       families::Layer& layer = t.add_layer({t.network({.width = 32})});
       layer.memory = t.ngram_memory();
       layer.memory->ends_at_filler = true;
       for (std::uint32_t token = 0; token < kVocabulary; ++token)
         layer.memory->folded_tokens.push_back(token % 7);
       t.b.emit(ops::LookUp{0, request_ngram_rows(t.b, *layer.memory), t.b.buffer(4 * 32)});
       t.b.emit(ops::TokenIds{t.b.buffer(1, ops::Type::kU64)});
     },
     {"hash_ngrams", "look_up", "token_ids"}},
    {"SpansSkipTablesAndHaveTheirOwnBias",
     [](Bench& t) {
       t.schedule.has_spans = true;
       t.schedule.steps.push_back({0, 260, 1, 0});
       const ops::Router router{.scoring = ops::Scoring::kSigmoid,
                                .selection_bias = t.numbers(1, 5),
                                .span_bias = {0.5F, -1, 0, 0.25F, -0.5F}};
       t.experts(t.network({.router = router, .width = 32}, 5, 2));
       families::NgramMemory& memory = t.model.layers[0].memory.emplace(t.ngram_memory());
       memory.skips_spans = true;
       t.b.emit(ops::LookUp{0, request_ngram_rows(t.b, memory), t.b.buffer(4 * 32)});
     },
     {"hash_ngrams", "look_up"}},
    {"DenseNetwork",
     [](Bench& t) {
       t.experts(t.network({.width = 37, .dense_scale = 0.5F}, 1, 1, WeightType::kBF16));
     }},
    {"GatedAndSharedExperts",
     [](Bench& t) {
       const ops::Router router{.scoring = ops::Scoring::kSigmoid,
                                .selection_bias = t.numbers(1, 12),
                                .groups = 3,
                                .top_k_groups = 2,
                                .renormalise = true,
                                .scale = 2.5F};
       const ops::SharedExpert shared{70, t.linear(70), t.linear(kHidden, 70),
                                      t.linear(70, kHidden, WeightType::kF16), t.linear(1)};
       t.experts(t.network({.router = router, .width = 32, .shared = {shared}}, 12, 3,
                           WeightType::kQ4_0));
     }},
    {"ExpertsWithDials",  // the pages also show that the lookahead stores no picks
     [](Bench& t) {
       for (int layer = 0; layer < 2; ++layer) {
         const ops::Router router{.picks = t.slot({.kind = ops::Slot::Kind::kPicks, .picks = 4})};
         t.add_layer({t.network({.router = router, .width = 32}, 12, 4)});
       }
       t.schedule.dials = {{.stickiness = 2}, {.top_k = 1}, {.top_p = 0.6F, .stickiness = 1}};
       emit_block(t.b, t.model.feed_forward(0), t.random(kHidden));
     },
     {"route"}},
    {"InterleavedExpertsWithBiases",
     [](Bench& t) {
       t.experts(t.network({.router = ops::Router{.shared_scores = 1},
                            .width = 37,
                            .gating = {Gating::kSwigluOai, 0.5F, 0.25F},
                            .interleaved = true,
                            .biases = {t.numbers(5, 74), t.numbers(5, kHidden)},
                            .shared = {{32, t.linear(64), t.linear(kHidden, 32)}}},
                           5, 2));
     }},
    {"ScaledAndNormalisedExperts",
     [](Bench& t) {
       t.schedule.dials = {{.top_k = 2}};
       const ops::SharedExpert shared{32,           t.linear(32), t.linear(kHidden, 32),
                                      t.linear(32), {},           Gating::kGeluTanh};
       t.experts(t.network({.router = ops::Router{.expert_scales = t.numbers(1, 7, 2)},
                            .width = 32,
                            .shared = {shared},
                            .result_norm = ops::Norm{t.numbers(1, kHidden), 1e-8F, 0, {}, true}},
                           7, 3));
     }},
    {"UngatedExpertsInALatentSpace",
     [](Bench& t) {
       ops::Router router{.scoring = ops::Scoring::kSqrtSoftplus};
       for (std::uint32_t token = 0; token < kVocabulary; ++token) {
         router.by_token.push_back(token % 2);
         router.by_token.push_back(2 + token % 3);
       }
       t.experts(t.network({.router = router,
                            .width = 19,
                            .gating = Gating::kReluSquared,
                            .gated = false,
                            .shared = {{32, t.linear(32), t.linear(kHidden, 32)}},
                            .latent = families::LatentMoe{32, t.linear(32), t.linear(kHidden, 32)},
                            .sum_norm = t.norm(32)},
                           5, 2));
     }},
};

void expect_same(const Outcome& outcome, const Outcome& expected) {
  EXPECT_THAT(differences(outcome.values, expected.values), IsEmpty());
  EXPECT_THAT(differences(outcome.kept, expected.kept), IsEmpty());
}

std::vector<base::KvType> kv_types(const Toy& toy) {
  using enum base::KvType;
  const bool has_kv =
      std::ranges::any_of(toy.model.slots, [](const auto& slot) { return slot.value_width > 0; });
  return has_kv ? std::vector{kF32, kF16, kQ8_0} : std::vector{kF16};
}

void check_on(const GpuOptions& gpus, const OpCase& each) {
  Bench t;
  each.emit(t);
  const program::Program program = t.b.finish();
  if (t.model.layers.empty()) t.add_layer({t.network({.width = 32})});  // an engine needs one
  for (const base::KvType kv_type : kv_types(t)) {
    SCOPED_TRACE(fmt::format("KV type {}", static_cast<int>(kv_type)));
    t.schedule.kv_type = kv_type;
    LoaderThread loader(t, kv_type);
    const Outcome outcome = run_backends(t, program, t.schedule, {.loader = &loader, .gpus = gpus});
    ASSERT_EQ(outcome.gpus.at(0).state, "on") << outcome.gpus[0].reason;
    EXPECT_EQ(outcome.left_to_host, each.left_to_host);
    expect_same(outcome, run_reference(t, program, t.schedule));
  }
}

class EveryOp : public testing::TestWithParam<OpCase> {};
INSTANTIATE_TEST_SUITE_P(Ops, EveryOp, testing::ValuesIn(kOpCases),
                         testing::PrintToStringParamName());

TEST_P(EveryOp, GivesTheReferencesBitsOnEveryInstructionSet) {
  using enum base::KvType;
  Bench t;
  GetParam().emit(t);
  const program::Program program = t.b.finish();
  std::optional<LoaderThread> loader;
  if (!t.model.layers.empty()) loader.emplace(t);
  for (const base::KvType kv_type : kv_types(t)) {
    t.schedule.kv_type = kv_type;
    const Outcome expected = run_reference(t, program, t.schedule);
    EXPECT_THAT(expected.with_nans, IsEmpty());
    // With room for one decode row, a prompt's attention is divided by rows, and its experts run in
    // several waves. With room for a hundred, attention is divided by spans. Each KV type pairs
    // these with the threads in another way.
    const std::size_t rooms[] = {1, 100, 1};
    for (const kernels::Kernels* kernels : kernels::supported_kernels()) {
      for (const std::size_t threads : {1, 3}) {
        const std::size_t room = rooms[threads / 3 + (kv_type == kF16 ? 1 : 0)];
        SCOPED_TRACE(fmt::format("{}, {} threads, KV type {}, {} decode rows", kernels->name,
                                 threads, static_cast<int>(kv_type), room));
        expect_same(run_backends(t, program, t.schedule,
                                 {*kernels, threads, room, loader ? &*loader : nullptr}),
                    expected);
      }
    }
  }
}

TEST_P(EveryOp, GivesTheReferencesBitsThroughCuda) {
  check_on(gpus_of(gpu::Backend::kCuda), GetParam());
}

TEST_P(EveryOp, GivesTheReferencesBitsThroughVulkan) {
  const GpuOptions gpus = gpus_of(gpu::Backend::kVulkan);
  if (gpus.cards.empty()) GTEST_SKIP() << "there is no Vulkan device";
  check_on(gpus, GetParam());
}

TEST(Ops, EachHasARowInTheTable) {
  std::set<std::size_t> missing;
  while (missing.size() < std::variant_size_v<ops::Op>) missing.insert(missing.size());
  for (const OpCase& each : kOpCases) {
    Bench t;
    each.emit(t);
    for (const program::Stage& stage : t.b.finish().stages) {
      for (const ops::Op& op : stage.ops) missing.erase(op.index());
    }
  }
  EXPECT_THAT(missing, IsEmpty()) << "these are places in ops::Op";
}

}  // namespace
}  // namespace larder::compute
