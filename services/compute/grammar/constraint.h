// Where a request's answer stands in its grammar. That follows from the tokens alone, so a request
// that is sent again goes on as it would have. The request owns it. Constraints share a Matcher, so
// one thread uses them all.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "services/compute/grammar/token_tree.h"

namespace larder::compute {

class Constraint;

// What all constraints share: the vocabulary, and a bound on what they remember. It outlives them.
struct Matcher {
  // The one that is at work may grow past this, by as much as an automaton can hold.
  static constexpr std::size_t kCacheBytes = 16 << 20;

  std::shared_ptr<const TokenTree> tree;
  std::vector<Constraint*> constraints;
  std::size_t bytes = 0;
};

// Each function throws an Error if the grammar cannot be followed.
class Constraint {
 public:
  // `request` must outlive it.
  Constraint(const wire::Generate& request, Matcher& matcher);
  Constraint(const Constraint&) = delete;
  Constraint& operator=(const Constraint&) = delete;
  ~Constraint();

  // For the token after the request's last. It allows at least one, and is valid until the next
  // call of any constraint.
  const TokenMask& mask();
  // Whether nothing may follow the request's last token.
  bool is_complete();

 private:
  void catch_up();
  void watch_budget();
  const TokenMask& allowed_by_grammar();
  void make_room();
  void forget();
  void count_bytes();

  const wire::Generate& request_;
  Matcher& matcher_;
  std::shared_ptr<const TokenTree> tree_;
  Automaton automaton_;
  Automaton::State state_;
  std::size_t position_;
  std::optional<std::size_t> ending_start_;  // the position at which the budget ended the reasoning
  std::map<Automaton::State, TokenMask> masks_;
  std::size_t masks_compactions_ = 0;  // the automaton's, when it numbered those states
  TokenMask mask_;
  std::size_t bytes_ = 0;
  std::size_t least_bytes_ = 0;  // as it last forgot all that it could
};

}  // namespace larder::compute
