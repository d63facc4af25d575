// What the gateway has measured since it started. Only the loop's thread may use it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "shared/wire/messages.h"

namespace larder::gateway::generation {

struct Histogram {
  static constexpr auto kBoundsS = std::to_array<double>(
      {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000});

  void add(double seconds) {
    for (std::size_t i = 0; i < kBoundsS.size(); ++i) at_most[i] += seconds <= kBoundsS[i] ? 1 : 0;
    ++count;
    sum_s += seconds;
  }

  std::array<std::uint64_t, kBoundsS.size()> at_most{};
  std::uint64_t count = 0;
  double sum_s = 0;
};

struct DraftCounts {
  void add(const wire::Token& token) {
    steps += token.drafts > 0 ? 1 : 0;
    drafted += token.drafts;
    accepted += token.was_drafted ? 1 : 0;
  }

  std::uint64_t steps = 0;  // that checked any, counted for each request
  std::uint64_t drafted = 0;
  std::uint64_t accepted = 0;
};

struct Metrics {
  Histogram first_token;
  Histogram between_tokens;
  std::uint64_t prompt_tokens = 0;
  std::uint64_t cached_tokens = 0;
  std::uint64_t answer_tokens = 0;
  DraftCounts drafts;
  std::map<std::string, std::uint64_t> outcomes{
      {"stop", 0}, {"length", 0}, {"tool_calls", 0}, {"cancelled", 0}, {"error", 0}};
};

}  // namespace larder::gateway::generation
