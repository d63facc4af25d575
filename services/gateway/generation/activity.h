// What one answer is doing and how fast, for /status and the log. It holds none of the request's
// text. It reads no clock, and only the loop's thread may use it.
#pragma once

#include <chrono>
#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <string_view>

#include "shared/base/rate_meter.h"
#include "shared/base/tenant.h"
#include "shared/wire/messages.h"

namespace larder::gateway::generation {

using Instant = std::chrono::steady_clock::time_point;

// Whose request it is, and where it came in.
struct Origin {
  std::string id;
  std::string_view route;  // from the table of routes, so never a client's bytes
  base::Tenant tenant{};
};

class Activity {
 public:
  Activity(Origin origin, std::uint32_t prompt_tokens, Instant now);

  void take(const wire::Outlook& outlook);
  void take(const wire::Progress& progress, Instant now);
  void take_answer(const wire::Token& token, Instant now);
  void complete_prompt() { processed_tokens_ = prompt_tokens_; }

  const Origin& origin() const { return origin_; }
  wire::Stage stage() const { return stage_; }
  std::optional<double> seconds_left() const { return seconds_left_; }  // of the prefill
  std::optional<double> tokens_per_second(Instant now) const;           // in its present stage

  // A line for the log: the first once a prefill has lasted 3 s, and then one every 10 s.
  std::optional<std::string> progress_line(Instant now);
  std::string last_line(std::string_view outcome, Instant now) const;
  std::string json(Instant now) const;  // an entry of /status

 private:
  void enter(wire::Stage stage);

  Origin origin_;
  wire::Stage stage_ = wire::Stage::kWaiting;
  std::uint32_t prompt_tokens_;
  std::uint32_t cached_tokens_ = 0;
  std::uint32_t processed_tokens_ = 0;  // of the prompt, with the cached ones
  std::uint32_t answer_tokens_ = 0;
  std::uint64_t hits_ = 0;
  std::uint64_t misses_ = 0;
  std::optional<double> seconds_left_;
  base::RateMeter rate_;
  Instant arrived_;
  std::optional<Instant> work_began_;
  std::optional<Instant> first_token_;
  Instant last_token_;
  Instant next_line_;
};

// Of the answers that are under way, oldest first.
using Activities = std::list<Activity>;

}  // namespace larder::gateway::generation
