#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <random>

#include "services/compute/grammar/constraint.h"
#include "shared/base/error.h"

namespace larder::compute {
namespace {

using enum wire::Rule::Kind;
constexpr std::uint32_t kUnbounded = wire::Rule::kUnbounded;

// Up to 5,000 characters of one to three bytes, and then a quote. That outgrows the automaton.
wire::Grammar counted_text() {
  return {{kByte, " !#[]~"},        {kByte, "\x80\xBF"},         {kByte, "\xC2\xDF"},
          {kByte, "\xE1\xEC"},      {kSequence, "", {2, 1}},     {kSequence, "", {3, 1, 1}},
          {kChoice, "", {0, 4, 5}}, {kRepeat, "", {6}, 5, 5000}, {kText, "\""},
          {kSequence, "", {7, 8}}};
}

Automaton::State after(Automaton& automaton, Automaton::State state, std::string_view text) {
  for (const char byte : text) state = automaton.next(state, byte);
  return state;
}

// Every text of up to `longest` letters is matched just if `is_valid`, and is begun only if it can
// be completed.
template <typename Predicate>
void expect_language(const wire::Grammar& grammar, std::string_view letters, std::size_t longest,
                     const Predicate& is_valid) {
  Automaton automaton(grammar);
  std::vector<std::string> texts{""};
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const std::string text = texts[i];
    const Automaton::State state = after(automaton, automaton.start(), text);
    ASSERT_EQ(automaton.may_end(state), is_valid(text)) << text;
    const auto goes_on = [&](char letter) {
      return automaton.next(state, letter) != Automaton::kDead;
    };
    ASSERT_TRUE(state == Automaton::kDead || is_valid(text) ||
                std::ranges::any_of(letters, goes_on))
        << text;
    for (const char letter : letters) {
      if (text.size() < longest) texts.push_back(text + letter);
    }
  }
}

TEST(Automaton, AvoidsWordsThatOverlap) {
  const wire::Grammar grammar{
      {kText, "aab"}, {kText, "abac"}, {kText, "ba"}, {kAvoid, "", {0, 1, 2}}};
  expect_language(grammar, "abc\xFF", 6, [](std::string text) {
    std::erase(text, wire::kSilentByte);
    return text.find("aab") == text.npos && text.find("ba") == text.npos;
  });
}

TEST(Automaton, TakesMembersInAnyOrder) {
  for (const auto& [least, most] :
       {std::pair{0U, kUnbounded}, {3U, kUnbounded}, {0U, 2U}, {3U, 3U}}) {
    const wire::Grammar grammar{{kText, ""},  {kText, "x"},
                                {kText, "a"}, {kText, "b"},
                                {kText, "c"}, {kUnordered, "010", {0, 1, 2, 3, 4}, least, most}};
    expect_language(grammar, "abcx", 5, [fewest = least, limit = most](const std::string& text) {
      const auto count = [&](char letter) { return std::ranges::count(text, letter); };
      const std::size_t distinct = count('a') + count('b') + count('c') + (count('x') > 0 ? 1 : 0);
      return count('a') <= 1 && count('b') == 1 && count('c') <= 1 && distinct >= fewest &&
             text.size() <= limit;
    });
  }
}

TEST(Automaton, CountsAnAutomatonsEdges) {
  // a*b, of at most four letters
  const wire::Grammar grammar{
      {kText, "a"}, {kText, "b"}, {kState, "", {}, 1, 4}, {kState, "", {0, 3, 1, 2}, 0, 3}};
  expect_language(grammar, "ab", 6, [](const std::string& text) {
    return text.size() <= 4 && text.ends_with('b') && text.find('b') == text.size() - 1;
  });
}

TEST(Automaton, MergesReadingsThatGoOnAlike) {
  // Each bracket may be of either kind, so 200 of them have 2^200 readings.
  const wire::Grammar grammar{{kText, "("},
                              {kText, ")"},
                              {kText, "]"},
                              {kText, "."},
                              {kSequence, "", {0, 6, 1}},
                              {kSequence, "", {0, 6, 2}},
                              {kChoice, "", {3, 4, 5}}};
  Automaton automaton(grammar);
  Automaton::State state = after(automaton, automaton.start(), std::string(200, '(') + ".");
  automaton.compact({&state, 1});
  EXPECT_LT(automaton.bytes(), 40'000);
  EXPECT_TRUE(
      automaton.must_end(after(automaton, state, std::string(99, ')') + std::string(101, ']'))));
}

TEST(Automaton, RefusesAGrammarThatRecursWithoutAByte) {
  const wire::Grammar grammar{{kText, "a"}, {kSequence, "", {2, 0}}, {kChoice, "", {0, 1}}};
  EXPECT_THROW(Automaton(grammar).start(), base::Error);
}

wire::Vocabulary random_vocabulary() {
  std::mt19937 random(1);
  const std::vector<std::string> parts{"a", "b",  " ",  "é",    "東",   "a",
                                       "b", "\"", "\\", "\xC3", "\xA9", "<"};
  wire::Vocabulary vocabulary{{"a", "a", "", std::string(20, 'a')}};
  while (vocabulary.tokens.size() < 200) {
    std::string& token = vocabulary.tokens.emplace_back();
    for (std::size_t left = 1 + random() % 6; left > 0; --left)
      token += parts[random() % parts.size()];
  }
  return vocabulary;
}

void expect_exact_mask(const TokenTree& tree, Automaton& automaton, Automaton::State& state) {
  TokenMask expected(5);
  for (wire::TokenId token = 0; token < 200; ++token) {
    if (after(automaton, state, tree.bytes(token)) != Automaton::kDead && token != 2)
      allow(expected, token);
  }
  EXPECT_EQ(tree.allowed(automaton, state), expected);
}

TEST(TokenTree, AllowsJustTheTokensWhoseBytesMayFollow) {
  const TokenTree tree(random_vocabulary(), 256);
  const wire::Grammar counted = counted_text();
  Automaton automaton(counted);
  Automaton::State state = automaton.start();
  std::size_t length = 0;
  for (; state != Automaton::kDead; state = automaton.next(state, 'a'), ++length) {
    if (length < 10 || length > 4970 || automaton.is_full())
      expect_exact_mask(tree, automaton, state);
  }
  EXPECT_EQ(length, 5001);
  EXPECT_GT(automaton.compactions(), 1);

  const wire::Grammar free_text{{kText, "<ab"}, {kAvoid, "", {0}}};
  Automaton avoiding(free_text);
  for (const char* text : {"", "<", "<a"}) {
    state = after(avoiding, avoiding.start(), text);
    expect_exact_mask(tree, avoiding, state);
  }
}

TEST(Constraint, EndsReasoningAtItsBudgetAndThenWantsAnAnswer) {
  Matcher matcher{std::make_shared<TokenTree>(wire::Vocabulary{{"", "a", "<", ">"}}, 4)};
  wire::Generate request{
      .tokens = {1},
      .prompt_length = 1,
      .stop_tokens = {0},
      .grammar = {{kText, "<>"}, {kAvoid, "", {0}, 1}, {kAvoid}, {kSequence, "", {1, 0, 2}}},
      .reasoning_budget = {2, {2, 3}}};
  Constraint constraint(request, matcher);
  for (const auto& [token, allowed] : {std::pair{1, 0b1110U},
                                       {1, 0b1110U},
                                       {2, 0b0100U},
                                       {3, 0b1000U},
                                       {1, 0b1110U},
                                       {0, 0b1111U}}) {
    EXPECT_EQ(constraint.mask()[0], allowed) << request.tokens.size();
    EXPECT_EQ(Constraint(request, matcher).mask()[0], allowed) << "when it is sent again";
    request.tokens.push_back(token);
  }
}

TEST(Constraint, ManyShareOneAllowance) {
  Matcher matcher{std::make_shared<TokenTree>(random_vocabulary(), 256)};
  const wire::Generate request{
      .tokens = std::vector<wire::TokenId>(101, 3), .prompt_length = 1, .grammar = counted_text()};
  std::list<Constraint> constraints;
  const TokenMask expected = Constraint(request, matcher).mask();
  std::size_t most_bytes = 0;
  for (int i = 0; i < 24; ++i) {
    EXPECT_EQ(constraints.emplace_back(request, matcher).mask(), expected);
    most_bytes = std::max(most_bytes, matcher.bytes);
  }
  EXPECT_GT(most_bytes, Matcher::kCacheBytes);
  EXPECT_LT(most_bytes, Matcher::kCacheBytes + (4 << 20));
  for (Constraint& constraint : constraints) EXPECT_EQ(constraint.mask(), expected);
  constraints.clear();
  EXPECT_EQ(matcher.bytes, 0);
}

}  // namespace
}  // namespace larder::compute
