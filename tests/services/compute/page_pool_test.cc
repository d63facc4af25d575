#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <random>
#include <thread>

#include "tests/services/compute/fake_attention.h"
#include "tests/support/scratch_model.h"

namespace larder::compute {
namespace {

class Pages : public testing::Test {
 protected:
  void restart(std::uint32_t pages = 8) {
    pool.reset();
    pool.emplace(scratch.instance, scratch.model, store::ComputeGrant{.sequence_pages = pages},
                 identity);
  }

  // A whole request. Returns the positions that it reused.
  std::size_t ask(Tokens tokens, const base::Digest& salt = {}) {
    Sequence sequence{.salt = salt};
    EXPECT_TRUE(pool->open(sequence, tokens, tokens.size() - 1));
    EXPECT_TRUE(holds_what_it_should(sequence, tokens));
    const std::size_t reused = sequence.committed;
    compute_and_commit(*pool, sequence, tokens);
    pool->close(sequence);
    return reused;
  }

  // Four requests at a time over a few branching texts. False if one sees a wrong position.
  bool churn(std::uint32_t seed, std::size_t steps) {
    std::mt19937 random(seed);
    std::array<std::pair<Sequence, std::vector<wire::TokenId>>, 4> requests;
    for (std::size_t step = 0; step < steps; ++step) {
      auto& [sequence, tokens] = requests[random() % requests.size()];
      if (!sequence.is_open()) {
        tokens.resize(1 + random() % 70);
        for (wire::TokenId& token : tokens) token = random() % 25 == 0 ? 1 : 0;
        pool->open(sequence, tokens, random() % 4 == 0 ? 0 : tokens.size() - 1);
      } else if (random() % 8 == 0) {
        pool->close(sequence);
      } else if (sequence.committed < tokens.size()) {
        const std::size_t end = std::min(tokens.size(), sequence.committed + 1 + random() % 30);
        compute_and_commit(*pool, sequence, Tokens(tokens).first(end));
      } else if (pool->grow(sequence, tokens.size() + 1)) {
        tokens.push_back(0);
      }
      for (const auto& [each, its_tokens] : requests) {
        if (!holds_what_it_should(each, its_tokens)) return false;
      }
    }
    for (auto& request : requests) pool->close(request.first);
    return pool->in_use() == 0;
  }

  void SetUp() override { restart(); }

  std::uint64_t identity = 1;
  test::ScratchModel scratch{{{}}};
  std::optional<PagePool> pool;
};

TEST_F(Pages, SaltsShareNoPageEvenAfterARestart) {
  const auto tokens = text(1, 20);
  EXPECT_EQ(ask(tokens, {1, 0}), 0);
  EXPECT_EQ(ask(tokens, {1, 1}), 0);
  EXPECT_EQ(pool->cached(), 4);  // neither has become the other's twin
  restart();
  EXPECT_EQ(ask(tokens), 0);
  EXPECT_EQ(ask(tokens, {1, 0}), 19);
  EXPECT_EQ(ask(tokens, {1, 1}), 19);
}

TEST_F(Pages, APrefixIsReusedToTheToken) {
  auto tokens = text(1, 40);
  EXPECT_EQ(ask(tokens), 0);
  EXPECT_EQ(ask(tokens), 39);
  EXPECT_EQ(pool->cached(), 3);
  EXPECT_EQ(ask(text(1, 45)), 40);
  EXPECT_EQ(pool->cached(), 3);
  tokens[21] = 7;
  EXPECT_EQ(ask(tokens), 21);
  EXPECT_EQ(ask(text(1, 46)), 45);  // the branch has overwritten nothing
}

TEST_F(Pages, TheLeastRecentlyUsedGoesFirstAndFromItsEnd) {
  ask(text(1, 48));
  ask(text(2, 48));
  ask(text(1, 48));
  restart();
  ask(text(3, 48));
  EXPECT_EQ(ask(text(2, 33)), 32);
  restart();
  EXPECT_EQ(ask(text(3, 48)), 47);
}

TEST_F(Pages, APoolOfOneContextServesTheSameWholeContextAgain) {
  EXPECT_EQ(ask(text(1, 128)), 0);
  EXPECT_EQ(ask(text(1, 128)), 127);
}

TEST_F(Pages, AnOpeningThatDoesNotFitTakesNothing) {
  Sequence first;
  Sequence second;
  ask(text(2, 32));
  ASSERT_TRUE(pool->open(first, text(1, 80), 0));
  EXPECT_FALSE(pool->open(second, text(2, 49), 48));
  EXPECT_EQ(pool->in_use(), 5);
  EXPECT_EQ(ask(text(2, 48)), 32);
}

TEST_F(Pages, AnotherSizeKeepsTheLatestAndAnotherModelNothing) {
  ask(text(1, 40));
  ask(text(2, 40));
  restart(12);
  EXPECT_EQ(ask(text(1, 40)), 39);
  restart(3);
  EXPECT_EQ(pool->reusable({}, text(2, 40)), 16);
  EXPECT_EQ(ask(text(1, 40)), 32);
  ++identity;
  restart(3);
  EXPECT_EQ(ask(text(1, 40)), 0);
}

TEST_F(Pages, NoChangeOfSizeLeavesAWrongPosition) {
  for (std::uint32_t seed = 0; seed < 40; ++seed) {
    restart(5 + seed * 7 % 12);
    ASSERT_TRUE(churn(seed, 200)) << "seed " << seed;
  }
}

TEST_F(Pages, AViewKnowsWhenItsPageHasGone) {
  ask(text(1, 16));
  const LooseView view = pool->recent_conversations(1).at(0).pages.at(0);
  std::vector<std::byte> copy(pool->page_bytes());
  EXPECT_TRUE(view.copy_to(copy));
  ask(text(2, 128));
  EXPECT_FALSE(view.copy_to(copy));
}

TEST_F(Pages, NoKillLeavesAWrongPositionOrLosesAPage) {
  for (std::uint32_t seed = 0; seed < 100; ++seed) {
    restart(12);
    ASSERT_TRUE(churn(seed, 200)) << "seed " << seed;
    const pid_t child = ::fork();
    if (child == 0) std::_Exit(churn(seed, SIZE_MAX) ? 0 : 1);
    std::this_thread::sleep_for(std::chrono::microseconds(1000 + 17 * seed));
    ::kill(child, SIGKILL);
    int status = 0;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "seed " << seed;
  }
  restart(12);
  EXPECT_EQ(ask(text(5, 12 * kernels::kPageKeys)), 0);
}

}  // namespace
}  // namespace larder::compute
