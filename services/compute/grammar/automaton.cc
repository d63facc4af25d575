#include "services/compute/grammar/automaton.h"

#include <algorithm>
#include <utility>

#include "shared/base/error.h"

namespace larder::compute {
namespace {

using enum wire::Rule::Kind;
using wire::Rule;

// It is full at about 2 MiB of each. The rest up to the limits lets a caller finish its token.
constexpr std::size_t kFullStates = 4000;
constexpr std::size_t kFullNodes = 50'000;
constexpr std::size_t kMostStates = 8192;
constexpr std::size_t kWorkOfAByte = 32;

// An unordered rule's first parts.
constexpr std::size_t kSeparator = 0, kRepeatable = 1, kFirstMember = 2;

bool is_sound(const Rule& rule, const wire::Grammar& grammar) {
  const auto is_word = [&](std::uint32_t part) {
    return !grammar[part].text.empty() && grammar[part].text.size() <= Rule::kLongestWord;
  };
  if (std::ranges::any_of(rule.parts, [&](std::uint32_t part) { return part >= grammar.size(); }))
    return false;
  switch (rule.kind) {
    case kText:
    case kByte:
    case kSequence:
    case kChoice: return true;
    case kRepeat: return !rule.parts.empty();
    case kAvoid: return rule.parts.size() <= UINT16_MAX && std::ranges::all_of(rule.parts, is_word);
    case kUnordered: return rule.parts.size() == kFirstMember + rule.text.size();
    case kState: return rule.parts.size() % 2 == 0;
  }
  return false;
}

std::bitset<256> bytes_in(std::string_view ranges) {
  std::bitset<256> bytes;
  for (; ranges.size() >= 2; ranges.remove_prefix(2)) {
    const std::uint8_t first = ranges[0], last = ranges[1];
    if (first <= last) bytes |= ~std::bitset<256>() >> (255 - (last - first)) << first;
  }
  return bytes;
}

std::bitset<256> only(std::uint8_t byte) { return std::bitset<256>().set(byte); }

}  // namespace

Automaton::Automaton(const wire::Grammar& grammar) : grammar_(grammar) {
  const auto sound = [&](const Rule& rule) { return is_sound(rule, grammar); };
  if (grammar.empty() || !std::ranges::all_of(grammar, sound)) base::fail("the grammar is damaged");
  compact({});
}

Automaton::State Automaton::start() {
  return settle(
      store_.one({static_cast<std::uint32_t>(grammar_.size() - 1), 0, 0, store_.one({})}));
}

std::size_t Automaton::bytes() const {
  return store_.bytes() + states_.capacity() * sizeof(Facts) + table_.capacity() * sizeof(State) +
         open_.capacity() * sizeof(Stacks) + frames_.capacity() * sizeof(Frame);
}

void Automaton::compact(std::span<State> kept) {
  std::vector<Stacks> stacks;
  stacks.reserve(kept.size());
  for (const State state : kept) stacks.push_back(states_[state].stacks);
  store_ = store_.extract(stacks);
  nodes_kept_ = store_.size();
  // Assigning new vectors frees the old ones' memory.
  states_ = std::vector<Facts>(1);
  table_ = std::vector<State>(256, kDead);
  open_ = std::vector<Stacks>();
  frames_ = std::vector<Frame>();
  std::ranges::transform(stacks, kept.begin(), [this](Stacks settled) { return name(settled); });
  ++compactions_;
  is_full_ = false;
}

void Automaton::spend(std::size_t work) {
  work_ += work;
  if (work_ > kMaxWork || open_.size() + frames_.size() > StackStore::kMostNodes)
    fail_as_too_ambiguous();
}

// Opens the stacks that it becomes without a byte. Returns whether it takes a byte itself.
bool Automaton::unfold(const Frame& frame) {
  if (frame.rule == Frame::kEnd) return true;
  const auto [index, progress, used, below] = frame;
  const Rule& rule = grammar_[index];
  const auto at = [&](std::uint32_t step) {
    return store_.one({frame.rule, step, 0, frame.below});
  };
  switch (rule.kind) {
    case kByte: return true;
    case kText:
      if (progress < rule.text.size()) return true;
      open_.push_back(below);
      break;
    case kAvoid: open_.push_back(below); return true;
    case kChoice:
      for (const std::uint32_t part : rule.parts) call(part, below);
      break;
    case kSequence:
      // The last part takes its sequence's place, so a rule that ends in itself stays shallow.
      if (rule.parts.empty()) open_.push_back(below);
      if (!rule.parts.empty())
        call(rule.parts[progress], progress + 1 < rule.parts.size() ? at(progress + 1) : below);
      break;
    case kRepeat: {
      if (progress >= rule.least) open_.push_back(below);
      const bool counts = rule.most != Rule::kUnbounded || progress < rule.least;
      if (progress < rule.most) call(rule.parts[0], at(progress + (counts ? 1 : 0)));
      break;
    }
    case kUnordered: unfold_unordered(frame); break;
    case kState:
      if (rule.least == 1) open_.push_back(below);
      for (std::size_t edge = 0; edge < rule.parts.size(); edge += 2) {
        const std::uint32_t target = rule.parts[edge + 1], most = grammar_[target].most;
        const std::uint32_t edges = most == Rule::kUnbounded ? 0 : progress + 1;
        if (edges <= most) call(rule.parts[edge], store_.one({target, edges, 0, below}));
      }
      break;
  }
  return false;
}

// `progress` is twice the uses of the repeatable part, and 1 more just after a separator.
void Automaton::unfold_unordered(const Frame& frame) {
  const Rule& rule = grammar_[frame.rule];
  spend(rule.parts.size());
  std::vector<bool> is_used(rule.text.size());
  std::size_t members = 0, missing = std::ranges::count(rule.text, '1');
  for (Stacks link = frame.used; link != kNoStacks; link = store_[link].top.used, ++members) {
    is_used[store_[link].top.progress] = true;
    missing -= rule.text[store_[link].top.progress] == '1' ? 1 : 0;
  }
  const std::uint32_t repeats = frame.progress / 2;
  const bool is_separated = frame.progress % 2 == 1;
  const std::size_t count = members + repeats, sure = members + std::min(repeats, 1U);
  if (!is_separated && missing == 0 && sure >= rule.least) open_.push_back(frame.below);

  // A member must leave room for those that are still needed.
  const auto fits = [&](std::size_t required, std::size_t sure_then) {
    const std::size_t short_by = rule.least - std::min<std::size_t>(rule.least, sure_then);
    return count + 1 + std::max(required, short_by) <= rule.most;
  };
  const Rule& repeatable = grammar_[rule.parts[kRepeatable]];
  const bool may_repeat =
      (repeatable.kind != kChoice || !repeatable.parts.empty()) && fits(missing, members + 1);
  const auto may_add = [&](std::size_t member) {
    return !is_used[member] && fits(missing - (rule.text[member] == '1' ? 1 : 0), sure + 1);
  };
  const auto then = [&](std::uint32_t progress, Stacks used) {
    return store_.one({frame.rule, progress, used, frame.below});
  };
  if (count > 0 && !is_separated) {
    bool has_more = may_repeat;
    for (std::size_t member = 0; !has_more && member < is_used.size(); ++member)
      has_more = may_add(member);
    if (has_more) call(rule.parts[kSeparator], then(frame.progress + 1, frame.used));
    return;
  }
  const std::uint32_t more_repeats = rule.most == Rule::kUnbounded ? 1 : repeats + 1;
  if (may_repeat) call(rule.parts[kRepeatable], then(2 * more_repeats, frame.used));
  for (std::uint32_t member = 0; member < is_used.size(); ++member) {
    if (!may_add(member)) continue;
    call(rule.parts[kFirstMember + member],
         then(2 * repeats, store_.one({frame.rule, member, frame.used})));
  }
}

Automaton::State Automaton::settle(Stacks stacks) {
  if (stacks == kNoStacks || store_[stacks].state != kDead) return store_[stacks].state;
  frames_.clear();
  ++visit_;
  for (open_.assign(1, stacks); !open_.empty();) {
    const Stacks list = open_.back();
    open_.pop_back();
    spend(1);
    if (list == kNoStacks || std::exchange(store_[list].visit, visit_) == visit_) continue;
    const StackStore::Node node = store_[list];
    open_.push_back(node.rest);
    if (unfold(node.top)) frames_.push_back(node.top);
  }
  const State state = name(store_.gather(frames_));
  store_[stacks].state = state;
  return state;
}

Automaton::State Automaton::name(Stacks settled) {
  if (settled == kNoStacks || store_[settled].state != kDead) return store_[settled].state;
  if (states_.size() == kMostStates) fail_as_too_ambiguous();
  Facts& facts = states_.emplace_back(Facts{settled});
  facts.must_end = store_[settled].top.rule == Frame::kEnd;
  for (Stacks list = settled; list != kNoStacks; list = store_[list].rest) {
    const std::uint32_t rule = store_[list].top.rule;
    facts.may_end = rule == Frame::kEnd;
    facts.is_reasoning |=
        !facts.may_end && grammar_[rule].kind == kAvoid && grammar_[rule].least == 1;
  }
  table_.resize(table_.size() + 256, kUnknown);
  return store_[settled].state = states_.size() - 1;
}

// Adds what the frame becomes by this byte. Returns the bytes by which it becomes the same.
Automaton::Bytes Automaton::move(const Frame& frame, std::uint8_t byte) {
  if (frame.rule == Frame::kEnd) return ~Bytes();
  const Rule& rule = grammar_[frame.rule];
  if (rule.kind == kAvoid) return move_avoiding(frame, static_cast<char>(byte));
  const Bytes wanted = rule.kind == kByte ? bytes_in(rule.text) : only(rule.text[frame.progress]);
  if (!wanted[byte]) return ~wanted;
  if (rule.kind == kText && frame.progress + 1 < rule.text.size()) {
    frames_.push_back({frame.rule, frame.progress + 1, 0, frame.below});
    return wanted;
  }
  for (Stacks list = frame.below; list != kNoStacks; list = store_[list].rest) {
    frames_.push_back(store_[list].top);
    spend(1);
  }
  return wanted;
}

// `progress` names the longest start of a word that the text ends in: the word, and a length.
Automaton::Bytes Automaton::move_avoiding(const Frame& frame, char byte) {
  constexpr std::uint32_t kLengths = Rule::kLongestWord + 1;
  const std::vector<std::uint32_t>& words = grammar_[frame.rule].parts;
  std::string_view seen;
  if (frame.progress > 0) seen = grammar_[words[frame.progress / kLengths]].text;
  seen = seen.substr(0, frame.progress % kLengths);
  spend((seen.size() + 1) * words.size());
  Bytes telling = only(wire::kSilentByte);
  std::uint32_t progress = byte == wire::kSilentByte ? frame.progress : 0;
  for (std::size_t kept = seen.size() + 1; kept-- > 0;) {
    for (std::uint32_t i = 0; i < words.size(); ++i) {
      const std::string& word = grammar_[words[i]].text;
      if (word.size() <= kept || !word.starts_with(seen.substr(seen.size() - kept))) continue;
      telling.set(static_cast<std::uint8_t>(word[kept]));
      if (word[kept] == byte && word.size() == kept + 1) return only(byte);
      if (word[kept] == byte && progress == 0) progress = i * kLengths + kept + 1;
    }
  }
  frames_.push_back({frame.rule, progress, 0, frame.below});
  return telling[static_cast<std::uint8_t>(byte)] ? only(byte) : ~telling;
}

Automaton::State Automaton::learn(State state, std::uint8_t byte) {
  frames_.clear();
  spend(kWorkOfAByte);
  Bytes alike = ~Bytes();
  for (Stacks list = states_[state].stacks; list != kNoStacks; list = store_[list].rest) {
    alike &= move(store_[list].top, byte);
    spend(1);
  }
  const State after = settle(store_.gather(frames_));
  State* row = &table_[std::size_t{state} * 256];
  for (std::size_t other = 0; other < 256; ++other) row[other] = alike[other] ? after : row[other];
  is_full_ = states_.size() >= kFullStates || store_.size() >= nodes_kept_ + kFullNodes;
  return after;
}

}  // namespace larder::compute
