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

  explicit Scheduling(const store::ComputeGrant& given = kGrant) : grant(given) {}

  Request& add(wire::TokenId first, std::uint32_t prompt_length, const std::string& call = "") {
    return scheduler.add({"peer",
                          {.tokens = text(first, prompt_length),
                           .prompt_length = prompt_length,
                           .max_tokens = 99,
                           .label = call},
                          grant.context});
  }

  // Gives each slice's length.
  std::vector<std::size_t> play(Batch& batch) {
    std::vector<std::size_t> lengths;
    for (const auto& [request, first_row, rows, drafts] : batch.slices) {
      lengths.push_back(rows);
      std::vector<wire::TokenId>& tokens = request->generate.tokens;
      tokens.resize(tokens.size() + drafts);  // all of which come true
      scheduler.commit(*request, Tokens(tokens).first(request->sequence.committed + rows));
      if (batch.step.rows[first_row + rows - 1].wants_logits) tokens.push_back(0);
    }
    batch.clear();
    return lengths;
  }

  std::vector<std::size_t> prefill() {
    scheduler.update();
    scheduler.plan_chunk({});
    return play(chunk);
  }

  std::vector<std::size_t> decode() {
    scheduler.update();
    Batch step;
    scheduler.plan_decode(step);
    return play(step);
  }

  test::ScratchModel scratch{{{}}};
  store::ComputeGrant grant;
  PagePool pages{scratch.instance, scratch.model, grant};
  StretchLog log{pages, grant};
  Scheduler scheduler{pages, log, grant, {}};
  Batch& chunk = scheduler.chunk();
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
  scheduler.plan_chunk({});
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

// A prompt of up to 64 tokens is short.
class Sharing : public Scheduling {
 protected:
  Sharing()
      : Scheduling({.context = 512,
                    .sequence_pages = 64,
                    .prefill_chunk = 32,
                    .parallel = 3,
                    .stretch = 256}) {}

  void begin_chunk() {
    scheduler.update();
    scheduler.plan_chunk({});
  }
};

TEST_F(Sharing, ALongPromptGoesInStretches) {
  add(1, 280);
  EXPECT_THAT(prefill(), ElementsAre(256));
  EXPECT_FALSE(log.is_live());
  EXPECT_THAT(prefill(), ElementsAre(24));
}

TEST_F(Sharing, LongPromptsWaitWithoutAPlaceAndAShortOnePasses) {
  for (const wire::TokenId first : {1, 2, 3, 4}) add(first, 100);
  begin_chunk();
  EXPECT_EQ(scheduler.waiting(), 3);
  EXPECT_EQ(pages.in_use(), 7);
  add(5, 20);
  for (const std::size_t rows : {16, 4}) {
    scheduler.update();
    scheduler.plan_express();
    EXPECT_THAT(play(scheduler.express()), ElementsAre(rows));
  }
  EXPECT_THAT(decode(), ElementsAre(1));
  EXPECT_THAT(play(chunk), ElementsAre(100));
  EXPECT_THAT(prefill(), ElementsAre(100));
}

TEST_F(Sharing, APromptThatIsMostlyCachedIsShort) {
  add(1, 200).token_limit = 201;
  prefill();
  scheduler.clear();
  add(2, 200);
  add(1, 210);
  scheduler.update();
  EXPECT_EQ(scheduler.waiting(), 0);
}

TEST_F(Sharing, ACallWithManyChoicesGivesUpAPlace) {
  for (int choice = 0; choice < 8; ++choice) add(1, 4, "many");
  EXPECT_THAT(prefill(), ElementsAre(4, 4, 4));
  const Request& question = add(2, 8, "question");
  const Request& another = add(3, 5, "another");
  const Request& last = add(4, 5, "last");
  EXPECT_THAT(prefill(), ElementsAre(8, 5));
  EXPECT_THAT(scheduler.running(), ElementsAre(&scheduler.requests().front(), &question, &another));
  EXPECT_FALSE(last.sequence.is_open());
}

TEST_F(Sharing, ACancelledStretchWaitsForItsTokensUntilAnotherBegins) {
  Request& first = add(1, 200);
  begin_chunk();
  const std::vector<std::byte*> held = first.sequence.pages;
  scheduler.clear();
  EXPECT_TRUE(log.is_suspended());
  const Request& again = add(1, 230);
  begin_chunk();
  EXPECT_EQ(chunk.step.rows.size(), 200);
  EXPECT_TRUE(std::equal(held.begin(), held.end(), again.sequence.pages.begin()));
  scheduler.clear();
  add(2, 100);
  begin_chunk();
  EXPECT_FALSE(log.is_suspended());
  EXPECT_EQ(pages.in_use(), 7);
}

TEST_F(Sharing, AStretchThatComesBackWaitsForTheChunkUnderWay) {
  add(1, 200);
  begin_chunk();
  scheduler.clear();
  add(2, 9);
  begin_chunk();
  add(1, 200);
  scheduler.update();
  EXPECT_FALSE(log.is_suspended());
  EXPECT_FALSE(scheduler.is_in_stretch());
  EXPECT_THAT(play(chunk), ElementsAre(9));
  begin_chunk();
  EXPECT_TRUE(scheduler.is_in_stretch());
}

TEST_F(Sharing, AQuestionOnASlowDiskSparesACancelledStretch) {
  add(1, 200);
  begin_chunk();
  scheduler.clear();
  add(2, 8);
  scheduler.update();
  scheduler.plan_chunk({.unlogged_rows = 5});
  EXPECT_THAT(play(chunk), ElementsAre(5));
  EXPECT_TRUE(log.is_suspended());
}

TEST_F(Sharing, OnlyWhatTakesAFewExpressStepsPasses) {
  add(1, 200);
  begin_chunk();
  add(2, 21);
  add(3, 3);
  scheduler.update();
  scheduler.plan_express(5);
  EXPECT_THAT(play(scheduler.express()), ElementsAre(3));
}

TEST_F(Sharing, AnAnswerStartsOnlyOnceItsPromptsBatchIsOver) {
  Request& first = add(1, 4);
  add(2, 9);
  begin_chunk();
  scheduler.commit(first, first.generate.tokens);
  first.generate.tokens.push_back(0);
  scheduler.update();
  EXPECT_THAT(scheduler.decoders(), testing::IsEmpty());
  chunk.clear();
  scheduler.update();
  EXPECT_THAT(scheduler.decoders(), ElementsAre(&first));
}

TEST_F(Sharing, AStretchIsNotResumedUnderAnotherSalt) {
  add(1, 200);
  begin_chunk();
  scheduler.clear();
  add(1, 200).sequence.salt = {1, 2};
  scheduler.update();
  EXPECT_TRUE(log.is_suspended());
}

TEST_F(Sharing, ASuccessorKeepsAStretchsPagesFromOthers) {
  const Request& first = add(1, 200);
  begin_chunk();
  PagePool next_pages(scratch.instance, scratch.model, grant);
  StretchLog next_log(next_pages, grant);
  EXPECT_EQ(next_pages.in_use(), 13);
  Sequence sequence;
  ASSERT_EQ(next_log.find({}, first.generate.tokens, 199), 0);
  next_log.resume(0, sequence);
  for (std::size_t i = 0; i < 13; ++i)
    EXPECT_EQ(next_pages.id_of(sequence.pages[i]), pages.id_of(first.sequence.pages[i]));
}

// Two prompts, of which the second starts with the first, in a chunk that takes long to read.
class SlowDisk : public Sharing {
 protected:
  SlowDisk() {
    scheduler.update();
    scheduler.plan_chunk({.unlogged_rows = 10});
  }

  Request& first = add(1, 5);
  Request& second = add(1, 9);
};

TEST_F(SlowDisk, ASuccessorGoesOnOnceAllPromptsAreBack) {
  ASSERT_TRUE(scheduler.is_in_stretch());
  PagePool next_pages(scratch.instance, scratch.model, grant);
  StretchLog next_log(next_pages, grant);
  Scheduler next(next_pages, next_log, grant, {});
  const auto arrive = [&](const wire::Generate& generate) {
    const Request& request = next.add({"peer", generate, grant.context});
    next.update();
    next.plan_chunk({});
    return &request;
  };
  const Request* longer = arrive(second.generate);
  const Request* stranger = arrive({.tokens = text(7, 4), .prompt_length = 4, .max_tokens = 1});
  EXPECT_TRUE(next.chunk().empty());
  EXPECT_FALSE(stranger->sequence.is_open());
  const Request* shorter = arrive(first.generate);
  ASSERT_TRUE(next.is_in_stretch());
  EXPECT_THAT(next.chunk().slices, ElementsAre(testing::Field(&Slice::request, shorter),
                                               testing::Field(&Slice::request, longer)));
  EXPECT_EQ(next.chunk().step.rows.size(), 14);
}

TEST_F(SlowDisk, TheOthersStartAgainWhenOneIsCancelled) {
  first.over = true;
  scheduler.update();
  EXPECT_FALSE(log.is_live());
  EXPECT_THAT(prefill(), ElementsAre(9));
}

TEST_F(SlowDisk, PromptsThatFailedTogetherRunAlone) {
  first.runs_alone = second.runs_alone = true;
  chunk.clear();
  EXPECT_THAT(prefill(), ElementsAre(5));
}

}  // namespace
}  // namespace larder::compute
