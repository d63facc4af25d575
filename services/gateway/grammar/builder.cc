#include "services/gateway/grammar/builder.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <span>

namespace larder::gateway::grammar {
namespace {

using RuleKind = wire::Rule::Kind;

constexpr std::size_t kFirstMember = 2;      // among a kUnordered's parts
constexpr std::size_t kMostSideBySide = 64;  // texts in a choice

// What must still be found to end, before a rule is known to.
struct Lack {
  std::size_t parts = 0;
  std::size_t members = 0;  // of a kUnordered, to make up its `least`
};

Lack lack_of(const wire::Rule& rule) {
  switch (rule.kind) {
    case RuleKind::kSequence: return {rule.parts.size()};
    case RuleKind::kChoice: return {1};
    case RuleKind::kRepeat: return {std::min(rule.least, 1U)};
    case RuleKind::kState: return {rule.least == 1 ? 0U : 1U};
    case RuleKind::kUnordered:
      return {static_cast<std::size_t>(std::ranges::count(rule.text, '1')), rule.least};
    default: return {};
  }
}

// Which rules match some text.
std::vector<bool> find_ending(const wire::Grammar& rules) {
  std::vector<std::vector<std::pair<RuleId, std::uint32_t>>> uses(rules.size());
  std::vector<Lack> lacks(rules.size());
  std::vector<bool> ends(rules.size());
  std::vector<RuleId> found;
  const auto check = [&](RuleId id) {
    if (ends[id] || lacks[id].parts > 0 || lacks[id].members > 0) return;
    ends[id] = true;
    found.push_back(id);
  };
  for (RuleId id = 0; id < rules.size(); ++id) {
    for (std::uint32_t i = 0; i < rules[id].parts.size(); ++i)
      uses[rules[id].parts[i]].emplace_back(id, i);
    lacks[id] = lack_of(rules[id]);
    check(id);
  }
  while (!found.empty()) {
    const RuleId part = found.back();
    found.pop_back();
    for (const auto& [id, i] : uses[part]) {
      const wire::Rule& rule = rules[id];
      if (ends[id] || (rule.kind == RuleKind::kState && !ends[rule.parts[i ^ 1]])) continue;
      if (rule.kind != RuleKind::kUnordered ||
          (i >= kFirstMember && rule.text[i - kFirstMember] == '1'))
        --lacks[id].parts;
      if (i > 0 && lacks[id].members > 0) --lacks[id].members;
      check(id);
    }
  }
  return ends;
}

// Only a kUnordered's second part may still be one that does not end.
void drop_dead_parts(wire::Rule& rule, const std::vector<bool>& ends) {
  if (rule.kind == RuleKind::kRepeat && !ends[rule.parts[0]]) rule = {RuleKind::kText};
  std::vector<RuleId> parts;
  std::string required;
  for (std::size_t i = 0; i < rule.parts.size(); ++i) {
    const bool is_fixed = rule.kind == RuleKind::kUnordered && i < kFirstMember;
    if (!is_fixed && !ends[rule.parts[i]]) continue;
    if (rule.kind == RuleKind::kState && !ends[rule.parts[i ^ 1]]) continue;
    parts.push_back(rule.parts[i]);
    if (rule.kind == RuleKind::kUnordered && !is_fixed) required += rule.text[i - kFirstMember];
  }
  rule.parts = std::move(parts);
  if (rule.kind == RuleKind::kUnordered) rule.text = std::move(required);
}

// Makes a prefix tree of a choice's texts. The matcher has a reading for each text
// that is still possible, at each byte of a token.
void factor_texts(wire::Grammar& rules, RuleId choice) {
  std::vector<std::string> texts;
  std::erase_if(rules[choice].parts, [&](RuleId part) {
    if (rules[part].kind == RuleKind::kText) texts.push_back(rules[part].text);
    return rules[part].kind == RuleKind::kText;
  });
  std::ranges::sort(texts);
  const auto add = [&rules](wire::Rule rule) {
    rules.push_back(std::move(rule));
    return static_cast<RuleId>(rules.size() - 1);
  };
  struct Branch {
    RuleId choice;
    std::span<const std::string> texts;
    std::size_t matched;  // bytes that they all start with
  };
  for (std::vector<Branch> open{{choice, texts, 0}}; !open.empty();) {
    Branch branch = open.back();
    open.pop_back();
    const std::size_t at = branch.matched;
    const bool is_few = branch.texts.size() <= kMostSideBySide;
    while (!branch.texts.empty()) {
      const std::string& first = branch.texts.front();
      std::size_t count = 1;
      while (!is_few && at < first.size() && count < branch.texts.size() &&
             branch.texts[count][at] == first[at])
        ++count;
      const std::size_t end =
          std::ranges::mismatch(first, branch.texts[count - 1]).in1 - first.begin();
      RuleId option = add({RuleKind::kText, first.substr(at, end - at)});
      if (count > 1) {
        open.push_back({add({RuleKind::kChoice}), branch.texts.first(count), end});
        option = add({RuleKind::kSequence, {}, {option, open.back().choice}});
      }
      rules[branch.choice].parts.push_back(option);
      branch.texts = branch.texts.subspan(count);
    }
  }
}

}  // namespace

Work::Level::Level(Work& work) : work_(work) {
  work.spend(2);
  if (work.depth_ == kMaxDepth) base::fail<SchemaError>("is nested too deeply to compile");
  ++work.depth_;
}

void Work::spend(std::size_t steps) {
  steps_ += steps;
  if (steps_ > kMaxSteps) base::fail<SchemaError>("takes too long to compile");
}

void Builder::count_parts(std::size_t parts) {
  parts_ += parts;
  if (parts_ > kMaxParts) base::fail<SchemaError>("needs rules of more than {} parts", kMaxParts);
}

RuleId Builder::add(wire::Rule rule) {
  if (rules_.size() == kMaxRules) base::fail<SchemaError>("needs more than {} rules", kMaxRules);
  count_parts(rule.parts.size());
  text_bytes_ += rule.text.size();
  if (text_bytes_ > kMaxTextBytes)
    base::fail<SchemaError>("has more than {} bytes of names and constants", kMaxTextBytes);
  rules_.push_back(std::move(rule));
  return rules_.size() - 1;
}

RuleId Builder::intern(wire::Rule rule) {
  work_.spend(4 + rule.parts.size() + rule.text.size() / 16);
  std::size_t hash = std::hash<std::string>()(rule.text);
  const auto mix = [&](std::size_t word) {
    hash = (std::rotl(hash, 23) ^ word) * 0x9E3779B97F4A7C15;
  };
  std::ranges::for_each(rule.parts, mix);
  mix(static_cast<std::size_t>(rule.kind));
  mix(std::size_t{rule.least} << 32 | rule.most);
  for (auto [same, end] = by_hash_.equal_range(hash); same != end; ++same) {
    if (rules_[same->second] == rule) return same->second;
  }
  return by_hash_.emplace(hash, add(std::move(rule)))->second;
}

RuleId Builder::text(std::string_view text) { return intern({RuleKind::kText, std::string(text)}); }

RuleId Builder::byte(std::string_view ranges) {
  return ranges.empty() ? nothing() : intern({RuleKind::kByte, std::string(ranges)});
}

RuleId Builder::avoid(std::vector<std::string> words, bool is_reasoning) {
  std::ranges::sort(words);
  words.erase(std::ranges::unique(words).begin(), words.end());
  std::vector<RuleId> parts;
  for (const std::string& word : words) {
    if (word.size() > wire::Rule::kLongestWord)
      base::fail<SchemaError>("has a tag of more than {} bytes", wire::Rule::kLongestWord);
    if (!word.empty()) parts.push_back(text(word));
  }
  return intern({RuleKind::kAvoid, {}, std::move(parts), is_reasoning ? 1U : 0U});
}

RuleId Builder::sequence(std::vector<RuleId> parts) {
  if (std::ranges::count(parts, nothing_) > 0) return nothing_;
  std::erase_if(parts, [&](RuleId id) {
    return rules_[id].kind == RuleKind::kText && rules_[id].text.empty();
  });
  if (parts.empty()) return text("");
  return parts.size() == 1 ? parts[0] : intern({RuleKind::kSequence, {}, std::move(parts)});
}

RuleId Builder::choice(std::vector<RuleId> options) {
  std::erase(options, nothing_);
  std::ranges::sort(options);
  options.erase(std::ranges::unique(options).begin(), options.end());
  if (options.empty()) return nothing_ = intern({RuleKind::kChoice});
  return options.size() == 1 ? options[0] : intern({RuleKind::kChoice, {}, std::move(options)});
}

RuleId Builder::repeat(RuleId part, std::uint32_t least, std::uint32_t most) {
  if (is_nothing(part)) most = 0;
  if (least > most) return nothing();
  if (most == 0) return text("");
  return least == 1 && most == 1 ? part : intern({RuleKind::kRepeat, {}, {part}, least, most});
}

RuleId Builder::list(RuleId item, RuleId separator, std::uint32_t least, std::uint32_t most) {
  if (most == 0) return repeat(item, least, 0);
  const RuleId others = repeat(sequence({separator, item}), std::max(least, 1U) - 1,
                               most == kUnbounded ? most : most - 1);
  return repeat(sequence({item, others}), std::min(least, 1U), 1);
}

RuleId Builder::unordered(RuleId separator, RuleId other, const std::vector<Member>& members,
                          std::uint32_t least, std::uint32_t most) {
  wire::Rule rule{RuleKind::kUnordered, {}, {separator, other}, least, most};
  for (const Member& member : members) {
    if (is_nothing(member.rule) && member.is_required) return nothing();
    if (is_nothing(member.rule)) continue;
    rule.parts.push_back(member.rule);
    rule.text += member.is_required ? '1' : '0';
  }
  if (least > most || std::ranges::count(rule.text, '1') > most ||
      least > rule.text.size() + (is_nothing(other) ? 0 : 1))
    return nothing();
  return rule.text.empty() ? list(other, separator, least, most) : intern(std::move(rule));
}

RuleId Builder::forward() { return add({RuleKind::kChoice}); }

void Builder::add_option(RuleId forward, RuleId option) {
  assert(rules_[forward].kind == RuleKind::kChoice && !is_nothing(forward));
  count_parts(1);
  rules_[forward].parts.push_back(option);
}

RuleId Builder::state(bool may_end, std::uint32_t most) {
  return add({RuleKind::kState, {}, {}, may_end ? 1U : 0U, most});
}

void Builder::add_edge(RuleId from, RuleId over, RuleId to) {
  assert(rules_[from].kind == RuleKind::kState && rules_[to].kind == RuleKind::kState);
  count_parts(2);
  rules_[from].parts.insert(rules_[from].parts.end(), {over, to});
}

wire::Grammar Builder::finish(RuleId root) {
  // Choices may share their texts, so the copies have a limit of their own.
  std::size_t copies = 0, copied_bytes = 0;
  for (RuleId id = 0, given = rules_.size(); id < given; ++id) {
    if (rules_[id].kind != RuleKind::kChoice || rules_[id].parts.size() <= kMostSideBySide)
      continue;
    copies += rules_[id].parts.size();
    for (const RuleId part : rules_[id].parts) copied_bytes += rules_[part].text.size();
    if (copies > kMaxRules || copied_bytes > kMaxTextBytes) break;
    factor_texts(rules_, id);
  }
  const std::vector<bool> ends = find_ending(rules_);
  if (!ends[root]) base::fail<SchemaError>("allows no value");
  std::vector<RuleId> reached{root}, place(rules_.size(), kUnbounded);
  place[root] = 0;
  for (std::size_t i = 0; i < reached.size(); ++i) {
    wire::Rule& rule = rules_[reached[i]];
    if (!ends[reached[i]]) rule = {RuleKind::kChoice};
    drop_dead_parts(rule, ends);
    for (const RuleId part : rule.parts) {
      if (place[part] != kUnbounded) continue;
      place[part] = reached.size();
      reached.push_back(part);
    }
  }
  // In reverse, since a grammar starts at its last rule.
  wire::Grammar grammar;
  grammar.reserve(reached.size());
  for (auto id = reached.rbegin(); id != reached.rend(); ++id) {
    grammar.push_back(std::move(rules_[*id]));
    for (RuleId& part : grammar.back().parts) part = reached.size() - 1 - place[part];
  }
  return grammar;
}

}  // namespace larder::gateway::grammar
