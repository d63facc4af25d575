#include "services/gateway/grammar/builder.h"

#include <algorithm>

namespace larder::gateway::grammar {

using enum wire::Rule::Kind;

RuleId Builder::add(wire::Rule rule) {
  if (rules_.size() == kMaxRules) base::fail<SchemaError>("needs more than {} rules", kMaxRules);
  text_bytes_ += rule.text.size();
  if (text_bytes_ > kMaxTextBytes)
    base::fail<SchemaError>("has more than {} bytes of names and constants", kMaxTextBytes);
  rules_.push_back(std::move(rule));
  return rules_.size() - 1;
}

RuleId Builder::text(std::string_view text) { return add({kText, std::string(text)}); }
RuleId Builder::byte(std::string_view ranges) { return add({kByte, std::string(ranges)}); }
RuleId Builder::until(std::string_view end) {
  const RuleId word = text(end);
  return sequence({add({kAvoid, {}, {word}}), word});
}
RuleId Builder::sequence(std::vector<RuleId> parts) {
  return add({kSequence, {}, std::move(parts)});
}
RuleId Builder::choice(std::vector<RuleId> options) {
  return add({kChoice, {}, std::move(options)});
}

RuleId Builder::repeat(RuleId part, std::uint32_t least, std::uint32_t most) {
  return least > most ? choice({}) : add({kRepeat, {}, {part}, least, most});
}

RuleId Builder::list(RuleId item, RuleId separator, std::uint32_t least, std::uint32_t most) {
  if (most == 0) return repeat(item, least, 0);
  const RuleId others = repeat(sequence({separator, item}), std::max(least, 1U) - 1,
                               most == kUnbounded ? most : most - 1);
  return repeat(sequence({item, others}), std::min(least, 1U), 1);
}

std::vector<bool> Builder::find_ending() const {
  std::vector<std::vector<RuleId>> users(rules_.size());
  std::vector<std::size_t> lacking(rules_.size());  // parts that must still be found to end
  std::vector<RuleId> found;
  for (RuleId id = 0; id < rules_.size(); ++id) {
    const wire::Rule& rule = rules_[id];
    for (const RuleId part : rule.parts) users[part].push_back(id);
    lacking[id] = rule.kind == kChoice                      ? 1
                  : rule.kind == kRepeat && rule.least == 0 ? 0
                                                            : rule.parts.size();
    if (lacking[id] == 0) found.push_back(id);
  }
  std::vector<bool> ends(rules_.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    ends[found[i]] = true;
    for (const RuleId user : users[found[i]]) {
      if (lacking[user] == 0) continue;
      if (--lacking[user] == 0) found.push_back(user);
    }
  }
  return ends;
}

wire::Grammar Builder::finish(RuleId root) {
  sequence({root});
  const std::vector<bool> ends = find_ending();
  if (!ends.back()) base::fail<SchemaError>("allows no value");
  for (wire::Rule& rule : rules_) {
    if (rule.kind == kChoice) std::erase_if(rule.parts, [&](RuleId part) { return !ends[part]; });
    if (rule.kind == kRepeat && !ends[rule.parts[0]]) rule.most = 0;
  }
  return std::move(rules_);
}

}  // namespace larder::gateway::grammar
