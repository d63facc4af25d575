// States, through the page pool: here each is a hash of the tokens before it.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <random>
#include <thread>

#include "tests/services/compute/fake_attention.h"
#include "tests/support/scratch_model.h"

namespace larder::compute {
namespace {

std::uint64_t hash_of(Tokens tokens) {
  base::Hash hash;
  for (const wire::TokenId token : tokens) hash.add(token);
  return hash.value();
}

class States : public testing::Test {
 protected:
  void SetUp() override {
    scratch.model.slots.push_back({.kind = families::Slot::Kind::kFloats, .floats = 256});
    restart();
  }

  void restart() {
    pool.reset();
    pool.emplace(scratch.instance, scratch.model,
                 store::ComputeGrant{.sequence_pages = 12, .parallel = 2, .states = 9});
  }

  void step(Sequence& sequence, Tokens tokens, std::size_t snapshot_at = 0) {
    for (const std::size_t position : {snapshot_at, tokens.size()}) {
      if (position <= sequence.committed) continue;
      const std::uint64_t value = hash_of(tokens.first(position));
      std::byte* state = pool->plan_state(sequence, position, position < tokens.size());
      if (state != nullptr) std::memcpy(state, &value, sizeof value);
    }
    compute_and_commit(*pool, sequence, tokens);
  }

  bool is_right(const Sequence& sequence, Tokens tokens) {
    const std::byte* state = pool->state_of(sequence);
    if (state == nullptr) return sequence.committed == 0;
    const std::uint64_t value = hash_of(tokens.first(sequence.committed));
    return std::memcmp(state, &value, sizeof value) == 0 && holds_what_it_should(sequence, tokens);
  }

  // A whole request. Returns the positions that it reused.
  std::size_t ask(Tokens tokens, std::size_t snapshot_at = 0, const base::Digest& salt = {}) {
    Sequence sequence{.salt = salt};
    EXPECT_TRUE(pool->open(sequence, tokens, tokens.size() - 1));
    EXPECT_TRUE(is_right(sequence, tokens));
    const std::size_t reused = sequence.committed;
    step(sequence, tokens, snapshot_at);
    pool->close(sequence);
    return reused;
  }

  // Two requests at a time over a few branching texts. False if one sees a wrong state.
  bool churn(std::uint32_t seed, std::size_t steps) {
    std::mt19937 random(seed);
    std::array<std::pair<Sequence, std::vector<wire::TokenId>>, 2> requests;
    for (std::size_t i = 0; i < steps; ++i) {
      auto& [sequence, tokens] = requests[random() % requests.size()];
      if (!sequence.is_open()) {
        tokens.resize(1 + random() % 70);
        for (wire::TokenId& token : tokens) token = random() % 25 == 0 ? 1 : 0;
        pool->open(sequence, tokens, tokens.size() - 1);
      } else if (random() % 8 == 0 || sequence.committed == tokens.size()) {
        pool->close(sequence);
      } else {
        const std::size_t end = std::min(tokens.size(), sequence.committed + 1 + random() % 30);
        step(sequence, Tokens(tokens).first(end), random() % end);
      }
      for (const auto& [each, its_tokens] : requests) {
        if (!is_right(each, its_tokens)) return false;
      }
    }
    for (auto& request : requests) pool->close(request.first);
    return pool->in_use() == 0;
  }

  test::ScratchModel scratch{{{}, {}}};
  std::optional<PagePool> pool;
};

TEST_F(States, OneBeforeTheFirstFullPageBelongsToItsSalt) {
  const auto tokens = text(1, 12);
  ask(tokens, 5, {1, 0});
  // It gives the other salt the same page, but no state within it.
  EXPECT_EQ(ask(tokens, 0, {2, 0}), 0);
  restart();
  EXPECT_EQ(ask(tokens, 0, {2, 0}), 0);
  EXPECT_EQ(ask(tokens, 0, {1, 0}), 5);
}

TEST_F(States, APrefixIsOfUseOnlyAsFarAsAState) {
  auto tokens = text(1, 40);
  EXPECT_EQ(ask(tokens, 20), 0);
  restart();
  EXPECT_EQ(ask(text(1, 45)), 40);
  tokens[30] = 7;
  EXPECT_EQ(ask(tokens), 20);
  tokens[18] = 7;
  EXPECT_EQ(ask(tokens), 0);
}

TEST_F(States, ASnapshotOutlastsTheStepsAfterIt) {
  const auto tokens = text(1, 60);
  Sequence sequence;
  ASSERT_TRUE(pool->open(sequence, tokens, 0));
  for (std::size_t end = 10; end <= tokens.size(); ++end)
    step(sequence, Tokens(tokens).first(end), 9);
  pool->close(sequence);
  EXPECT_EQ(ask(text(1, 30)), 9);
}

TEST_F(States, TheStateBeforeTheLastOutlastsTheNextStepsStart) {
  const auto tokens = text(1, 30);
  Sequence sequence;
  ASSERT_TRUE(pool->open(sequence, tokens, 0));
  for (std::size_t end = 1; end < tokens.size(); ++end)
    step(sequence, Tokens(tokens).first(end), end - 1);
  pool->plan_state(sequence, tokens.size(), false);
  restart();
  EXPECT_EQ(ask(text(1, 29)), 28);
}

TEST_F(States, AStepWithDraftsLeavesTheStatesBeforeItAndAfterItsLastRightRow) {
  const auto tokens = text(1, 30);
  Sequence sequence;
  ASSERT_TRUE(pool->open(sequence, tokens, 0));
  step(sequence, Tokens(tokens).first(14));
  for (std::size_t end = 15; end <= 19; ++end) {
    const std::uint64_t value = hash_of(Tokens(tokens).first(end));
    std::memcpy(pool->plan_state(sequence, end, false), &value, sizeof value);
  }
  for (std::size_t end = 15; end <= 17; ++end)
    compute_and_commit(*pool, sequence, Tokens(tokens).first(end));
  EXPECT_TRUE(is_right(sequence, tokens));
  pool->drop_planned_states(sequence);
  for (std::size_t end = 18; end <= 24; ++end) pool->plan_state(sequence, end, false);
  restart();
  EXPECT_EQ(ask(text(1, 17)), 14);
  EXPECT_EQ(ask(text(1, 20)), 17);
}

TEST_F(States, NoKillLeavesAWrongState) {
  for (std::uint32_t seed = 0; seed < 100; ++seed) {
    restart();
    ASSERT_TRUE(churn(seed, 200)) << "seed " << seed;
    const pid_t child = ::fork();
    if (child == 0) std::_Exit(churn(seed, SIZE_MAX) ? 0 : 1);
    std::this_thread::sleep_for(std::chrono::microseconds(1000 + 17 * seed));
    ::kill(child, SIGKILL);
    int status = 0;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "seed " << seed;
  }
}

}  // namespace
}  // namespace larder::compute
