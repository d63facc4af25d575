#include "services/gateway/grammar/regex.h"

#include <algorithm>
#include <map>
#include <set>

#include "services/gateway/grammar/regex_syntax.h"
#include "services/gateway/grammar/speller.h"

namespace larder::gateway::grammar {
namespace {

using enum Regex::Kind;

enum class Span { kWhole, kPrefix, kAnywhere };

// Thompson's automaton, made deterministic by following all its threads at once. A look-ahead is an
// automaton of its own: a thread that has passed one carries its state as a promise, which the rest
// of the text must keep.
class Nfa {
 public:
  Nfa(Work& work, const Regex& regex, Span span) : work_(work) {
    const Regex anything{kRepeat, {{kSet, {}, ~CharSet()}}, {}, 0, kUnbounded};
    nodes_.emplace_back();  // kMatch
    after_match_ = span == Span::kWhole ? kMatch : add(anything, kMatch);
    first_ = add(regex, after_match_);
    if (span == Span::kAnywhere) first_ = add(anything, first_);
    if (span == Span::kWhole) after_match_ = kUnbounded;
    promise_id({});
  }

  // `at_start` tells whether no text comes before.
  Dfa determinise(bool at_start) {
    return Dfa::explore(
        work_, alphabet_, close({{first_, kNoPromises}}, at_start),
        [&](const Dfa::Key& key, char32_t code) { return step(key, code); },
        [&](const Dfa::Key& key) { return accepts(key); });
  }

 private:
  using NodeId = std::uint32_t;
  using Promises = std::set<std::pair<std::uint32_t, Dfa::State>>;  // by their index in ahead_
  using Thread = std::pair<NodeId, std::uint32_t>;                  // with the id of its promises
  static constexpr NodeId kMatch = 0;
  static constexpr std::uint32_t kNoPromises = 0;
  static constexpr std::size_t kMaxNodes = 200'000;

  // A kChoice leads to each of `next`; a kSet, kStart or kAhead to its one.
  struct Node {
    Regex::Kind kind = kChoice;
    std::vector<NodeId> next;
    const CharSet* set = nullptr;
    std::uint32_t ahead = 0;  // the automaton for within the text; the next one is for its start
  };

  NodeId push(Node node) {
    if (nodes_.size() == kMaxNodes) base::fail<SchemaError>("needs too large an automaton");
    nodes_.push_back(std::move(node));
    return nodes_.size() - 1;
  }

  // The node that matches `regex` and goes on to `next`.
  NodeId add(const Regex& regex, NodeId next) {
    work_.spend(4);
    switch (regex.kind) {
      case kSet: {
        work_.spend(regex.set.ranges().size() / 8);
        const auto [set, is_new] = sets_.insert(regex.set);
        if (is_new) alphabet_.split(work_, *set);
        return push({kSet, {next}, &*set});
      }
      case kSequence:
        for (auto part = regex.parts.rbegin(); part != regex.parts.rend(); ++part)
          next = add(*part, next);
        return next;
      case kChoice: {
        Node choice;
        for (const Regex& part : regex.parts) choice.next.push_back(add(part, next));
        return choice.next.size() == 1 ? choice.next[0] : push(std::move(choice));
      }
      case kRepeat: return add_repeat(regex, next);
      case kStart: return push({kStart, {next}});
      default: return push({kAhead, {next}, nullptr, look_ahead(regex)});
    }
  }

  NodeId add_repeat(const Regex& regex, NodeId next) {
    NodeId first = next;
    if (regex.most == kUnbounded) {
      first = push({});
      const NodeId body = add(regex.parts[0], first);
      nodes_[first].next = {body, next};
    } else {
      for (std::uint32_t i = regex.least; i < regex.most; ++i)
        first = push({kChoice, {add(regex.parts[0], first), next}});
    }
    for (std::uint32_t i = 0; i < regex.least; ++i) first = add(regex.parts[0], first);
    return first;
  }

  std::uint32_t look_ahead(const Regex& regex) {
    const auto [found, is_new] =
        ahead_of_.try_emplace(regex.kind == kEnd ? nullptr : &regex, ahead_.size());
    if (!is_new) return found->second;
    if (regex.kind == kEnd) {
      ahead_.insert(ahead_.end(), 2, ~Dfa::at_least(work_, 1));
      return found->second;
    }
    Nfa inner(work_, regex.parts[0], Span::kPrefix);
    for (const bool at_start : {false, true}) {
      const Dfa dfa = inner.determinise(at_start);
      ahead_.push_back(regex.kind == kAhead ? dfa : ~dfa);
    }
    alphabet_.split(work_, inner.alphabet_);
    return found->second;
  }

  std::uint32_t promise_id(Promises promises) {
    work_.spend(8 + 8 * promises.size());
    const auto [found, is_new] = promise_ids_.try_emplace(std::move(promises), promises_.size());
    if (is_new) promises_.push_back(&found->first);
    return found->second;
  }

  // False if the promise can no longer be kept.
  bool promise(Promises& promises, std::uint32_t ahead, Dfa::State state) const {
    if (!ahead_[ahead].is_sink(state)) promises.emplace(ahead, state);
    return !ahead_[ahead].is_dead(state);
  }

  // The threads that `open` becomes without a character, as a key of their sorted pairs.
  Dfa::Key close(std::vector<Thread> open, bool at_start) {
    std::set<Thread> seen;
    while (!open.empty()) {
      work_.spend(3);
      auto [id, promised] = open.back();
      open.pop_back();
      if (id == after_match_ && promised == kNoPromises) return {id, promised};
      const Node& node = nodes_[id];
      if (!seen.emplace(id, promised).second || node.kind == kSet) continue;
      if (node.kind == kStart && !at_start) continue;
      if (node.kind == kAhead) {
        Promises more = *promises_[promised];
        if (!promise(more, node.ahead + (at_start ? 1 : 0), Dfa::kStart)) continue;
        promised = promise_id(std::move(more));
      }
      for (const NodeId next : node.next) open.emplace_back(next, promised);
    }
    Dfa::Key key;
    for (const auto& [id, promised] : seen) {
      if (id == kMatch || nodes_[id].kind == kSet) key.insert(key.end(), {id, promised});
    }
    return key;
  }

  Dfa::Key step(const Dfa::Key& key, char32_t code) {
    if (key[0] == after_match_) return key;
    std::vector<Thread> moved;
    for (std::size_t i = 0; i < key.size(); i += 2) {
      const Node& node = nodes_[key[i]];
      if (node.kind != kSet || !node.set->has(code)) continue;
      Promises left;
      const bool may_keep = std::ranges::all_of(*promises_[key[i + 1]], [&](const auto& one) {
        return promise(left, one.first, ahead_[one.first].next(one.second, code));
      });
      if (may_keep)
        moved.emplace_back(node.next[0], left.empty() ? kNoPromises : promise_id(std::move(left)));
    }
    return close(std::move(moved), false);
  }

  bool accepts(const Dfa::Key& key) const {
    const auto is_kept = [&](const auto& one) { return ahead_[one.first].accepts(one.second); };
    for (std::size_t i = 0; i < key.size(); i += 2) {
      if (key[i] == kMatch && std::ranges::all_of(*promises_[key[i + 1]], is_kept)) return true;
    }
    return key[0] == after_match_;
  }

  Work& work_;
  std::vector<Node> nodes_;
  NodeId first_ = 0;
  NodeId after_match_ = 0;  // from which any text is accepted, if there is such a node
  std::set<CharSet> sets_;
  Alphabet alphabet_;
  std::vector<Dfa> ahead_;
  std::map<const Regex*, std::uint32_t> ahead_of_;
  std::map<Promises, std::uint32_t> promise_ids_;
  std::vector<const Promises*> promises_;
};

}  // namespace

Dfa whole_matches(Work& work, std::string_view pattern) {
  return Nfa(work, parse_regex(work, pattern, Reading::kNarrow), Span::kWhole).determinise(true);
}

Dfa partial_matches(Work& work, std::string_view pattern, Reading reading) {
  return Nfa(work, parse_regex(work, pattern, reading), Span::kAnywhere).determinise(true);
}

RuleId regular_expression(Builder& builder, std::string_view pattern) {
  return Speller(builder, Speller::Style::kBare).texts(whole_matches(builder.work(), pattern));
}

}  // namespace larder::gateway::grammar
