// Puts a grammar together, a rule at a time. Equal rules get one id, so that the matcher can merge
// the readings that are in them. One compilation owns it, on one thread.
#pragma once

#include <string_view>
#include <unordered_map>

#include "shared/base/error.h"
#include "shared/wire/messages.h"

namespace larder::gateway::grammar {

using RuleId = std::uint32_t;
inline constexpr std::uint32_t kUnbounded = wire::Rule::kUnbounded;

// What was asked for cannot be made into a grammar. The message is a predicate, such as "allows no
// value", whose subject the caller supplies.
class SchemaError : public base::Error {
 public:
  using Error::Error;
};

// Bounds the time and the stack that one grammar takes to compile.
class Work {
 public:
  // A second or so.
  static constexpr std::size_t kMaxSteps = 40'000'000;
  static constexpr std::size_t kMaxDepth = 600;

  // One level of recursion, for as long as it lives.
  class Level {
   public:
    explicit Level(Work& work);
    ~Level() { --work_.depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;

   private:
    Work& work_;
  };

  // Throws a SchemaError past kMaxSteps.
  void spend(std::size_t steps);

 private:
  std::size_t steps_ = 0;
  std::size_t depth_ = 0;
};

class Builder {
 public:
  static constexpr std::size_t kMaxRules = 100'000;
  static constexpr std::size_t kMaxParts = 1'000'000;
  static constexpr std::size_t kMaxTextBytes = 2'000'000;

  struct Member {
    RuleId rule = 0;
    bool is_required = false;
  };

  RuleId text(std::string_view text);
  // `ranges` holds each one's first and last byte.
  RuleId byte(std::string_view ranges);
  // Any bytes in which none of the words occurs.
  RuleId avoid(std::vector<std::string> words, bool is_reasoning = false);
  RuleId sequence(std::vector<RuleId> parts);
  // With no options it is nothing().
  RuleId choice(std::vector<RuleId> options);
  RuleId nothing() { return choice({}); }
  RuleId repeat(RuleId part, std::uint32_t least, std::uint32_t most);
  RuleId optional(RuleId part) { return repeat(part, 0, 1); }
  RuleId list(RuleId item, RuleId separator, std::uint32_t least, std::uint32_t most);
  // Each of `members` at most once and `other` any number of times, in any order, with `least` to
  // `most` in all. None of them matches the empty text.
  RuleId unordered(RuleId separator, RuleId other, const std::vector<Member>& members,
                   std::uint32_t least, std::uint32_t most);

  // For recursion: a choice that may be used before it has its options.
  RuleId forward();
  void add_option(RuleId forward, RuleId option);

  // A state of a finite automaton, which at most `most` edges may have led to.
  RuleId state(bool may_end, std::uint32_t most);
  void add_edge(RuleId from, RuleId over, RuleId to);

  Work& work() { return work_; }
  bool is_nothing(RuleId rule) const { return rule == nothing_; }

  // Without the ways that could never end, and the rules that `root` does not reach. Throws a
  // SchemaError if no way is left.
  wire::Grammar finish(RuleId root);

 private:
  RuleId add(wire::Rule rule);
  RuleId intern(wire::Rule rule);
  void count_parts(std::size_t parts);

  wire::Grammar rules_;
  std::unordered_multimap<std::size_t, RuleId> by_hash_;
  RuleId nothing_ = kUnbounded;
  std::size_t parts_ = 0;
  std::size_t text_bytes_ = 0;
  Work work_;
};

}  // namespace larder::gateway::grammar
