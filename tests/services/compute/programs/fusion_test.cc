// Decode steps whose stages share jobs. The other tests here run one stage at a time.
#include <gmock/gmock.h>

#include "kernels/reference/ops.h"
#include "services/compute/backends/top_scores.h"
#include "services/compute/forward_pass.h"
#include "tests/services/compute/programs/rig.h"

namespace larder::compute {
namespace {

families::Attention attention_of(Toy& t, std::uint32_t heads, std::uint32_t kv_heads,
                                 std::uint32_t width, bool gated = false) {
  return {.heads = heads,
          .kv_heads = kv_heads,
          .key_width = width,
          .value_width = width,
          .query = t.biased((gated ? 2 : 1) * heads * width),
          .key = t.linear(kv_heads * width),
          .value = t.biased(kv_heads * width),
          .output = t.linear(kHidden, heads * width),
          .rope = t.rope,
          .scale = 0.1F,
          .gated = gated,
          .slot = t.slot({ops::Slot::Kind::kPages, kv_heads, width, width})};
}

// As the bench model's: heads with norms, which fill whole blocks of the output's input.
void add_plain_layer(Toy& t) {
  families::Attention attention = attention_of(t, 8, 2, 128);
  attention.query_norm = t.norm(128);
  attention.key_norm = t.norm(128);
  t.add_layer({attention, t.network({.width = 9 * 32}, 3, 2)});
}

// The barriers of the last step.
std::uint64_t expect_references_bits(Toy& toy, const Schedule& schedule,
                                     std::initializer_list<std::size_t> thread_counts) {
  LoaderThread loader(toy);
  const Outcome expected = run_reference(toy, program::Programs(toy.model).main, schedule);
  EXPECT_THAT(expected.with_nans, testing::IsEmpty());
  std::uint64_t barriers = 0;
  for (const std::size_t threads : thread_counts) {
    // On two nodes, whose pages alternate.
    const Seating seating{threads > 2 ? std::vector<std::size_t>{2, threads}
                                      : std::vector{threads}};
    Cpu cpu(
        kernels::select_kernels(""), threads, [] {}, seating,
        [](const std::byte* at) { return reinterpret_cast<std::uintptr_t>(at) / 4096 % 2; });
    ForwardPass pass(toy.model, cpu, loader.client(), nullptr, {}, {});
    const Outcome outcome = play(toy, schedule, [&](const Step& step, const auto& take, Outcome&) {
      const std::uint64_t before = cpu.threads.barriers();
      Executor& executor = step.use == store::Use::kDecode ? pass.decode() : pass.prefill();
      for (pass.begin(executor, step); !executor.advance({}, take);) {
      }
      barriers = cpu.threads.barriers() - before;
    });
    EXPECT_THAT(differences(outcome.kept, expected.kept), testing::IsEmpty())
        << threads << " threads";
  }
  return barriers;
}

// One row of one span, one of three, and several rows of both kinds.
const Schedule kDecodeSteps{{4, 520}, {{1, 0}, {0, 1}, {1, 1}, {2, 2}, {0, 1}, {1, 0}}};

TEST(Fusion, APlainLayerHasAJobForAttentionItsOutputAndTheExperts) {
  Toy toy;
  add_plain_layer(toy);
  // The fourth is the output matrix's. This router is too small to divide.
  EXPECT_EQ(expect_references_bits(toy, kDecodeSteps, {1, 2, 7}), 4);
}

TEST(Fusion, HeadsMayHaveAnyWidthAndAnyRowOps) {
  Toy toy;
  families::Attention gated = attention_of(toy, 6, 3, 24, true);
  gated.clip = 1.5F;
  gated.sinks = toy.numbers(1, 6);
  gated.relative_bias = {3, 9, toy.linear(18), toy.numbers(3, 9)};
  gated.length_scaling = {10, 0.1F};
  families::Attention normed_whole = attention_of(toy, 4, 2, 16);  // which cannot go by head
  normed_whole.query_norm = toy.norm(64);
  const ops::SharedExpert shared{288, toy.linear(288), toy.linear(kHidden, 288), toy.linear(288)};
  toy.add_layer({gated, normed_whole, attention_of(toy, 4, 1, 64),
                 toy.network({.width = 300,
                              .interleaved = true,
                              .biases = {toy.numbers(3, 600), toy.numbers(3, kHidden)},
                              .shared = {shared}},
                             3, 2, WeightType::kBF16)});
  expect_references_bits(toy, kDecodeSteps, {2, 7});
}

TEST(Fusion, AChunksLastRowsGoByTokens) {
  Toy toy;
  add_plain_layer(toy);
  expect_references_bits(toy, {{0}, {{131}}}, {2});
}

TEST(TopScores, ThreadsChooseTheKeysThatOneWould) {
  ThreadPool threads(5);
  kernels::Random random(1);
  for (const std::uint32_t levels : {1, 7, 1 << 20}) {
    std::vector<float> scores(11'003);
    for (float& score : scores) score = static_cast<float>(random() % levels) / 3 - 1;
    scores[5000] = NAN;
    scores[9] = -INFINITY;
    for (const std::size_t count : {1, 2048, 11'003}) {
      std::vector<std::uint32_t> expected(count), chosen(count);
      kernels::reference::select_highest(scores, expected);
      select_highest(threads, scores, chosen);
      EXPECT_EQ(chosen, expected) << count << " of " << levels << " levels";
    }
  }
  EXPECT_GT(threads.barriers(), 0);
}

}  // namespace
}  // namespace larder::compute
