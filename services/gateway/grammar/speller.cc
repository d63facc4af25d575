#include "services/gateway/grammar/speller.h"

#include <algorithm>

namespace larder::gateway::grammar {
namespace {

struct Edge {
  RuleId over = 0;
  Dfa::State to = 0;
};

// For each state, the fewest edges to one that accepts, or kUnbounded.
std::vector<std::uint32_t> distances(const Dfa& dfa, const std::vector<std::vector<Edge>>& edges) {
  std::vector<std::vector<Dfa::State>> sources(dfa.size());
  std::vector<std::uint32_t> distance(dfa.size(), kUnbounded);
  std::vector<Dfa::State> found;
  for (Dfa::State state = 0; state < dfa.size(); ++state) {
    for (const Edge& edge : edges[state]) sources[edge.to].push_back(state);
    if (!dfa.accepts(state)) continue;
    distance[state] = 0;
    found.push_back(state);
  }
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (const Dfa::State source : sources[found[i]]) {
      if (distance[source] != kUnbounded) continue;
      distance[source] = distance[found[i]] + 1;
      found.push_back(source);
    }
  }
  return distance;
}

}  // namespace

// One of `count` bytes from `first_byte` on, and then its tail. Between them they spell the code
// points from `base` on.
RuleId Speller::bytes(const CharSet& set, char32_t base, int first_byte, int count,
                      int tail_bytes) {
  const char32_t span = 1U << 6 * tail_bytes;
  if (!set.has_any(base, base + count * span - 1)) return b_.nothing();
  b_.work().spend(count);
  std::map<RuleId, std::string> ranges_by_tail;
  std::optional<RuleId> any_tail;
  for (int i = 0; i < count; ++i) {
    const char32_t first = base + i * span, last = first + span - 1;
    if (!set.has_any(first, last)) continue;
    const bool is_whole = set.has_all(first, last);
    if (is_whole && !any_tail)
      any_tail = b_.sequence(std::vector<RuleId>(tail_bytes, b_.byte("\x80\xBF")));
    std::string& ranges =
        ranges_by_tail[is_whole ? *any_tail : bytes(set, first, 0x80, 64, tail_bytes - 1)];
    const auto byte = static_cast<char>(first_byte + i);
    if (ranges.empty() || ranges.back() + 1 != byte) ranges.append(2, byte);
    ranges.back() = byte;
  }
  std::vector<RuleId> options;
  options.reserve(ranges_by_tail.size());
  for (const auto& [tail, ranges] : ranges_by_tail)
    options.push_back(b_.sequence({b_.byte(ranges), tail}));
  return b_.choice(std::move(options));
}

// What may follow a backslash.
RuleId Speller::escapes(const CharSet& set) {
  constexpr std::string_view kMeant = "\"\\\b\f\n\r\t", kLetters = "\"\\bfnrt";
  std::string letters;
  for (std::size_t i = 0; i < kMeant.size(); ++i) {
    if (set.has(kMeant[i])) letters.append(2, kLetters[i]);
  }
  std::vector<RuleId> options{b_.byte(letters)};
  for (const int high : {0, 1}) {
    std::string digits;
    for (int low = 0; low < 16; ++low) {
      if (set.has(16 * high + low)) digits += fmt::format("{0:x}{0:x}{0:X}{0:X}", low);
    }
    options.push_back(b_.sequence({b_.text(high == 0 ? "u000" : "u001"), b_.byte(digits)}));
  }
  return b_.choice(std::move(options));
}

RuleId Speller::character(const CharSet& set) {
  b_.work().spend(4 + set.ranges().size());
  if (const auto found = spelt_.find(set); found != spelt_.end()) return found->second;
  const CharSet ascii(0, 0x7F), surrogates(0xD800, 0xDFFF);
  const CharSet escaped =
      style_ == Style::kJson ? CharSet({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}) : CharSet();
  std::vector<RuleId> options;
  if (set.has_any(0, 0x7F)) {
    options = {bytes(set & ~escaped, 0, 0, 128, 0), character(set & ~ascii),
               b_.sequence({b_.text("\\"), escapes(set & escaped)})};
  } else {
    options = {bytes(set, 0, 0xC0, 32, 1),
               bytes(set & CharSet(0x800, 0xFFFF) & ~surrogates, 0, 0xE0, 16, 2),
               bytes(set & CharSet(0x10000, kLastCode), 0, 0xF0, 5, 3)};
  }
  return spelt_[set] = b_.choice(std::move(options));
}

RuleId Speller::texts(const Dfa& dfa, std::uint32_t most) {
  const auto ranges = dfa.alphabet().ranges();
  std::map<std::vector<std::uint32_t>, RuleId> labels;  // by their letters
  std::vector<std::vector<Edge>> edges(dfa.size());
  for (Dfa::State state = 0; state < dfa.size(); ++state) {
    b_.work().spend(8 + 2 * ranges.size());
    std::map<Dfa::State, std::vector<std::uint32_t>> letters_to;
    for (std::uint32_t letter = 0; letter < ranges.size(); ++letter) {
      const Dfa::State to = dfa.follow(state, letter);
      if (!dfa.is_dead(to)) letters_to[to].push_back(letter);
    }
    for (const auto& [to, letters] : letters_to) {
      const auto [label, is_new] = labels.try_emplace(letters);
      if (is_new) {
        std::vector<CharSet::Range> all;
        for (const auto letter : letters)
          all.insert(all.end(), ranges[letter].begin(), ranges[letter].end());
        label->second = character(CharSet(std::move(all)));
      }
      if (!b_.is_nothing(label->second)) edges[state].push_back({label->second, to});
    }
  }

  // A state may be entered only while the shortest way from it to the end still fits.
  const std::vector<std::uint32_t> distance = distances(dfa, edges);
  std::vector<RuleId> rules(dfa.size(), b_.nothing());
  for (Dfa::State state = 0; state < dfa.size(); ++state) {
    if (distance[state] == kUnbounded || distance[state] > most) continue;
    rules[state] = b_.state(dfa.accepts(state), most == kUnbounded ? most : most - distance[state]);
  }
  for (Dfa::State state = 0; state < dfa.size(); ++state) {
    for (const Edge& edge : edges[state]) {
      if (!b_.is_nothing(rules[state]) && !b_.is_nothing(rules[edge.to]))
        b_.add_edge(rules[state], edge.over, rules[edge.to]);
    }
  }
  return rules[Dfa::kStart];
}

}  // namespace larder::gateway::grammar
