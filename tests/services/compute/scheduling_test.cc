#include <gmock/gmock.h>

#include "services/compute/runtime/thread_pool.h"
#include "services/compute/scheduler.h"
#include "tests/services/compute/fake_attention.h"
#include "tests/support/scratch_model.h"

namespace larder::compute {
namespace {

using testing::ElementsAre;

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const std::size_t threads : {1, 2, 9}) {
    ThreadPool pool(threads);
    for (std::size_t job = 0; job < 2000; ++job) {
      std::vector<int> runs(job % 37);
      pool.run(runs.size(),
               [&](std::size_t task, std::size_t thread) { runs[task] += thread < threads; });
      ASSERT_EQ(runs, std::vector(runs.size(), 1));
    }
  }
}

class Scheduling : public testing::Test {
 protected:
  static constexpr store::ComputeGrant kGrant{
      .context = 64, .sequence_pages = 4, .prefill_chunk = 20, .parallel = 2, .draft_rows = 5};

  Request& add(wire::TokenId first, std::uint32_t prompt_length) {
    return scheduler.add(
        {"peer",
         {.tokens = text(first, prompt_length), .prompt_length = prompt_length, .max_tokens = 99},
         kGrant.context});
  }

  // Gives each slice's length.
  std::vector<std::size_t> play(Batch& batch) {
    std::vector<std::size_t> lengths;
    for (const auto& [request, first_row, rows, drafts] : batch.slices) {
      lengths.push_back(rows);
      std::vector<wire::TokenId>& tokens = request->generate.tokens;
      tokens.resize(tokens.size() + drafts);  // all of which come true
      pages.commit(request->sequence, Tokens(tokens).first(request->sequence.committed + rows));
      if (batch.step.rows[first_row + rows - 1].wants_logits) tokens.push_back(0);
    }
    batch.clear();
    return lengths;
  }

  std::vector<std::size_t> prefill() {
    scheduler.update(chunk);
    scheduler.plan_chunk(chunk);
    return play(chunk);
  }

  std::vector<std::size_t> decode() {
    scheduler.update(chunk);
    Batch step;
    scheduler.plan_decode(step);
    return play(step);
  }

  test::ScratchModel scratch{{{}}};
  PagePool pages{scratch.instance, scratch.model, kGrant};
  Scheduler scheduler{pages, kGrant, [](const Sequence&) {}};
  Batch chunk;
};

TEST_F(Scheduling, PromptsShareAChunkWithTheShortOnesFirst) {
  add(1, 40);
  Request& second = add(2, 5);
  add(3, 2);
  EXPECT_THAT(prefill(), ElementsAre(5, 15));
  EXPECT_EQ(scheduler.waiting(), 1);
  EXPECT_THAT(decode(), ElementsAre(1));
  second.over = true;
  EXPECT_THAT(prefill(), ElementsAre(2, 18));
  EXPECT_THAT(prefill(), ElementsAre(7));
  EXPECT_THAT(decode(), ElementsAre(1, 1));
}

TEST_F(Scheduling, APromptCatchesUpWithAnotherThatHasItsPrefix) {
  add(1, 20);
  add(1, 25);
  EXPECT_THAT(prefill(), ElementsAre(20));
  EXPECT_THAT(prefill(), ElementsAre(5));
}

TEST_F(Scheduling, TheYoungestGivesUpItsPagesAndItsChunkAndLaterGoesOn) {
  Request& first = add(1, 16);
  add(2, 48);
  EXPECT_THAT(prefill(), ElementsAre(16, 4));
  scheduler.plan_chunk(chunk);
  ASSERT_FALSE(chunk.empty());
  EXPECT_THAT(decode(), ElementsAre(1));
  EXPECT_TRUE(chunk.empty());
  EXPECT_FALSE(scheduler.has_prompts());
  first.over = true;
  EXPECT_THAT(prefill(), ElementsAre(20));
  EXPECT_THAT(prefill(), ElementsAre(20));
  EXPECT_THAT(prefill(), ElementsAre(4));
}

TEST_F(Scheduling, DraftsTakeNoPageFromAnotherRequest) {
  Request& first = add(1, 13);
  add(2, 40);
  EXPECT_THAT(prefill(), ElementsAre(13, 7));
  for (int i = 0; i < 5; ++i) first.forecast.add(0, {});
  first.forecast.choose(5);
  EXPECT_THAT(decode(), ElementsAre(3));
  EXPECT_EQ(scheduler.waiting(), 0);
}

TEST_F(Scheduling, OneThatMayHaveFailedAStepRunsAlone) {
  add(1, 3);
  add(2, 4).runs_alone = true;
  EXPECT_THAT(prefill(), ElementsAre(4));
  EXPECT_THAT(prefill(), ElementsAre(3));
  EXPECT_THAT(decode(), ElementsAre(1));
}

}  // namespace
}  // namespace larder::compute
