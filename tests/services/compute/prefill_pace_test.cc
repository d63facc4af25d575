#include "services/compute/prefill_pace.h"

#include <gtest/gtest.h>

#include <map>

#include "tests/services/compute/fake_attention.h"
#include "tests/support/scratch_model.h"

namespace larder::compute {
namespace {

families::Model with_attention(families::Model model) {
  for (families::SlotId slot = 0; families::Layer & layer : model.layers) {
    const families::Attention attention{
        .heads = 2, .kv_heads = 1, .key_width = 32, .value_width = 32, .slot = slot++};
    layer.branches.insert(layer.branches.begin(), {.block = attention});
  }
  return model;
}

// Plays the real scheduler's chunks on a machine whose costs are known.
class Pace : public testing::Test {
 protected:
  static constexpr store::ComputeGrant kGrant{
      .context = 2048, .sequence_pages = 512, .prefill_chunk = 128, .parallel = 4};
  static constexpr std::size_t kLayers = 2;

  Request& add(wire::TokenId first, std::uint32_t length) {
    return scheduler.add({"peer",
                          {.tokens = text(first, length), .prompt_length = length, .max_tokens = 9},
                          kGrant.context});
  }

  double attention_s() const {
    double keys = 0;
    for (const StepRow& row : chunk.step.rows) keys += std::min(row.position + 1, window);
    return keys / 4e4;
  }

  // Every estimate, from the first layer on, must be near the time that it then took.
  void play_and_compare(double tolerance) {
    PrefillPace pace(model, kGrant, 1);
    std::multimap<Request*, double> foretold_ends_s;
    std::map<Request*, double> ends_s;
    double now_s = 0;
    for (scheduler.update(); scheduler.has_prompts(); scheduler.update()) {
      scheduler.plan_chunk({});
      pace.begin(chunk);
      for (std::size_t layer = 0; layer < kLayers; ++layer) {
        for (const auto& [request, seconds] : pace.estimate(scheduler.running(), chunk))
          foretold_ends_s.emplace(request, now_s + seconds);
        const double rows_s = chunk.step.rows.size() / 100.0;
        pace.add({.attention_s = attention_s()}, {1.0 * layer / kLayers});
        pace.add({.waiting_s = 1, .rest_s = rows_s}, {(layer + 1.0) / kLayers});
        now_s += attention_s() + 1 + rows_s;
      }
      for (const Slice& slice : chunk.slices) {
        Request& request = *slice.request;
        std::vector<wire::TokenId>& tokens = request.generate.tokens;
        scheduler.commit(request, Tokens(tokens).first(request.sequence.committed + slice.rows));
        if (request.uncomputed() == 0) tokens.push_back(0);
      }
      chunk.clear();
      for (Request* request : scheduler.running()) {
        if (request->is_prompt()) scheduler.reopen(*request);
        if (!request->is_prompt()) ends_s.emplace(request, now_s);
      }
    }
    for (const auto& [request, end_s] : ends_s) EXPECT_TRUE(foretold_ends_s.contains(request));
    for (const auto& [request, end_s] : foretold_ends_s)
      EXPECT_NEAR(end_s, ends_s.at(request), tolerance * ends_s.at(request));
  }

  test::ScratchModel scratch{std::vector<test::LayerShape>(kLayers)};
  families::Model model = with_attention(scratch.model);
  std::uint32_t window = UINT32_MAX;
  PagePool pages{scratch.instance, scratch.model, kGrant};
  StretchLog log{pages, kGrant};
  Scheduler scheduler{pages, log, kGrant, {}};
  Batch& chunk = scheduler.chunk();
};

TEST_F(Pace, ForeseesThatDepthSlowsPrefillAndThatPromptsTakeTurns) {
  add(1, 2000);
  add(2, 700);
  add(3, 30);
  play_and_compare(0.01);
}

TEST_F(Pace, AWindowEndsTheSlowing) {
  window = 100;
  for (families::Slot& slot : model.slots) slot.window = window;
  add(1, 2000);
  play_and_compare(0.01);
}

TEST_F(Pace, WhatIsCachedOrWillBeIsNoWork) {
  add(1, 1024);
  play_and_compare(0.01);
  scheduler.clear();
  add(1, 1664);
  add(1, 1920);
  play_and_compare(0.01);
}

TEST_F(Pace, AChunkIsHalvedUntilAKillWouldWasteLittle) {
  PrefillPace pace(model, kGrant, 1);
  EXPECT_EQ(pace.most_rows(0, 1), 128);
  add(1, 2000);
  scheduler.update();
  scheduler.plan_chunk({});
  pace.begin(chunk);
  pace.add({.waiting_s = 1000, .rest_s = 64}, {1});
  EXPECT_EQ(pace.most_rows(0, 1), 32);
  EXPECT_EQ(pace.most_rows(0, 0.5), 64);
}

}  // namespace
}  // namespace larder::compute
