#include "services/gateway/generation/activity.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "shared/base/durations.h"
#include "shared/base/log_text.h"

namespace larder::gateway::generation {
namespace {

using enum wire::Stage;

constexpr std::chrono::seconds kFirstLineAfter{3};
constexpr std::chrono::seconds kLineEvery{10};
constexpr double kLeastWaitWorthTellingS = 0.1;
constexpr std::size_t kMostLoggedErrorBytes = 1024;
constexpr std::array kStageNames{"waiting", "prefill", "decode"};

// Never zero, so that it can divide.
double seconds_between(Instant from, Instant to) {
  return std::max(std::chrono::duration<double>(to - from).count(), 1e-6);
}

std::string number_or_null(std::optional<double> number) {
  return number ? fmt::format("{:.3f}", *number) : "null";
}

}  // namespace

Activity::Activity(Origin origin, std::uint32_t prompt_tokens, Instant now)
    : origin_(std::move(origin)),
      prompt_tokens_(prompt_tokens),
      arrived_(now),
      next_line_(now + kFirstLineAfter) {}

void Activity::enter(wire::Stage stage) {
  if (std::exchange(stage_, stage) == stage) return;
  rate_ = {};
  seconds_left_.reset();
}

void Activity::take(const wire::Outlook& outlook) {
  enter(outlook.stage);
  seconds_left_ = outlook.seconds_left;
  if (!work_began_) processed_tokens_ = cached_tokens_ = outlook.committed;
}

void Activity::take(const wire::Progress& progress, Instant now) {
  if (!work_began_) {
    work_began_ = now;
    cached_tokens_ = progress.committed;
  }
  processed_tokens_ = progress.processed;
  if (stage_ == kPrefill) rate_.note(now, progress.processed);
}

void Activity::take_answer(const wire::Token& token, Instant now) {
  enter(kDecode);
  complete_prompt();
  if (!work_began_) work_began_ = arrived_;
  if (!first_token_) first_token_ = now;
  last_token_ = now;
  rate_.note(now, ++answer_tokens_);
  hits_ += token.hits;
  misses_ += token.misses;
}

std::optional<double> Activity::tokens_per_second(Instant now) const { return rate_.rate(now); }

std::optional<std::string> Activity::progress_line(Instant now) {
  if (stage_ != kPrefill || !seconds_left_ || now < next_line_) return std::nullopt;
  next_line_ = now + kLineEvery;
  const std::optional<double> rate = tokens_per_second(now);
  const char* no_rate = work_began_ ? "starting" : "awaiting its turn";
  return fmt::format("{}: prefill at {} of {} tokens ({} reused), {}, about {} left", origin_.id,
                     processed_tokens_, prompt_tokens_, cached_tokens_,
                     rate ? base::format_token_rate(*rate) : no_rate,
                     base::format_duration(*seconds_left_));
}

std::string Activity::last_line(std::string_view outcome, Instant now) const {
  std::string line = fmt::format("{}: {}, ", origin_.id, origin_.route);
  if (const double waited_s = seconds_between(arrived_, work_began_.value_or(now));
      waited_s >= kLeastWaitWorthTellingS) {
    line += fmt::format("waited {:.1f} s, ", waited_s);
  }
  if (processed_tokens_ < prompt_tokens_) line += fmt::format("{} of ", processed_tokens_);
  line += fmt::format("{} prompt tokens ({} reused)", prompt_tokens_, cached_tokens_);
  const auto add_rate = [&line](std::uint32_t tokens, Instant from, Instant to) {
    line += " at " + base::format_token_rate(tokens / seconds_between(from, to));
  };
  if (work_began_ && processed_tokens_ > cached_tokens_)
    add_rate(processed_tokens_ - cached_tokens_, *work_began_, first_token_.value_or(now));
  line += fmt::format(", {} generated", answer_tokens_);
  if (answer_tokens_ > 1) add_rate(answer_tokens_ - 1, *first_token_, last_token_);
  if (hits_ + misses_ > 0) line += fmt::format(", {}% cache hits", 100 * hits_ / (hits_ + misses_));
  return fmt::format("{}, {:.2f} s: {}", line, seconds_between(arrived_, now),
                     base::loggable(outcome, kMostLoggedErrorBytes));
}

std::string Activity::json(Instant now) const {
  return fmt::format(
      R"({{"id":"{}","route":"{}","state":"{}","seconds":{:.3f},"prompt_tokens":{},)"
      R"("cached_tokens":{},"processed_tokens":{},"generated_tokens":{},"tokens_per_second":{},)"
      R"("seconds_left":{}}})",
      origin_.id, origin_.route, kStageNames.at(static_cast<std::size_t>(stage_)),
      seconds_between(arrived_, now), prompt_tokens_, cached_tokens_, processed_tokens_,
      answer_tokens_, number_or_null(tokens_per_second(now)), number_or_null(seconds_left_));
}

}  // namespace larder::gateway::generation
