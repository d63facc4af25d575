#include "services/compute/drafts/ngram_drafter.h"

#include <algorithm>
#include <array>
#include <bit>

namespace larder::compute {
namespace {

constexpr std::size_t kLeastMatch = 2;
constexpr std::size_t kLongestMatch = std::size_t{1} << Evidence::kMatchKinds;
// For matches of 2, 4, 8, 16 and 32 tokens, and up to the next.
constexpr std::array<double, Evidence::kMatchKinds> kMatchPriors{0.3, 0.55, 0.8, 0.9, 0.95};

struct Match {
  std::size_t end = 0;
  std::size_t length = 0;
};

// A scan needs no index to keep, and costs little beside attending to the same tokens.
Match longest_match(std::span<const wire::TokenId> tokens) {
  Match best;
  for (std::size_t end = tokens.size() - 1; end > best.length && best.length < kLongestMatch;
       --end) {
    std::size_t length = 0;
    while (length < std::min(end, kLongestMatch) &&
           tokens[end - 1 - length] == tokens[tokens.size() - 1 - length]) {
      ++length;
    }
    if (length > best.length) best = {end, length};
  }
  return best;
}

Evidence evidence_of(std::size_t length) {
  const std::size_t kind = std::bit_width(std::min(length, kLongestMatch) / kLeastMatch) - 1;
  return {kind, kMatchPriors[kind]};
}

}  // namespace

void NgramDrafter::propose(std::span<const Subject> subjects, double /*price*/) {
  for (const Subject& subject : subjects) {
    const Match match = longest_match(subject.tokens);
    if (match.length < kLeastMatch) continue;
    // What runs into the end is a loop, and goes round again. A span has no tokens to draft.
    const auto rest = subject.tokens.subspan(match.end);
    for (std::size_t i = 0; i < subject.most_drafts && rest[i % rest.size()] >= 0; ++i)
      subject.forecast->add(rest[i % rest.size()], evidence_of(match.length + i));
  }
}

}  // namespace larder::compute
