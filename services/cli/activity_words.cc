#include "services/cli/activity_words.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "shared/base/durations.h"
#include "shared/base/error.h"
#include "shared/base/json.h"

namespace larder::cli {
namespace {

using base::Json;

constexpr std::size_t kMostRequestLines = 20;

std::uint64_t count_at(const Json& object, const char* key) {
  return object.value(key, std::uint64_t{0});
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return count == 0 ? "" : fmt::format(" · {} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_request(const Json& request) {
  const std::string state = request.at("state");
  const std::uint64_t prompt = count_at(request, "prompt_tokens");
  const std::uint64_t cached = count_at(request, "cached_tokens");
  std::string line = fmt::format("{:7} ", state);
  if (state == "prefill") {
    line += fmt::format("{} of {} tokens", count_at(request, "processed_tokens"), prompt);
    if (cached > 0) line += fmt::format(" ({} reused)", cached);
  } else if (const std::uint64_t generated = count_at(request, "generated_tokens"); generated > 0) {
    line += fmt::format("{} generated, after a prompt of {}", generated, prompt);
  } else {
    line += fmt::format("a prompt of {} tokens", prompt);
  }
  if (const Json& rate = request.at("tokens_per_second"); !rate.is_null())
    line += " · " + base::format_token_rate(rate.get<double>());
  if (const Json& left = request.at("seconds_left"); !left.is_null())
    line += fmt::format(" · about {} left", base::format_duration(left.get<double>()));
  return fmt::format("{} · {} old · {} · {}", line,
                     base::format_duration(request.at("seconds").get<double>()),
                     request.at("route").get<std::string>(), request.at("id").get<std::string>());
}

std::vector<std::string> describe_requests(const Json& status) {
  const Json& own = status.at("requests");
  const std::uint64_t others = count_at(status, "requests_of_other_keys");
  if (own.empty() && others == 0) return {"none"};
  // While compute is down, all of them wait.
  const Json& load = status.at("conversations");
  std::vector<std::string> lines{
      fmt::format("{} running · {} waiting", load.is_null() ? 0 : count_at(load, "running"),
                  load.is_null() ? own.size() + others : count_at(load, "waiting"))};
  if (others > 0) lines.front() += fmt::format(" · {} of other API keys, not listed", others);
  for (std::size_t i = 0; i < std::min(own.size(), kMostRequestLines); ++i)
    lines.push_back(describe_request(own[i]));
  if (own.size() > kMostRequestLines)
    lines.push_back(fmt::format("and {} more, which --json lists", own.size() - kMostRequestLines));
  return lines;
}

}  // namespace

ActivityWords::ActivityWords(const std::string& status_json) try {
  const Json status = base::parse_json(status_json, "/status");
  if (!status.contains("requests")) return;
  version = status.at("version").get<std::string>();
  trouble = status.at("draining").get<bool>() ? "stopping" : status.at("reason").get<std::string>();
  for (const char* service : {"loader", "compute", "gateway"})
    history[service] = counted(count_at(status.at("restarts"), service), "restart");
  history["compute"] += counted(count_at(status, "swaps"), "swap");
  if (const Json& load = status.at("conversations"); !load.is_null()) {
    room = fmt::format("room for {} tokens · {} in use · {} kept for reuse",
                       count_at(load, "tokens_total"), count_at(load, "tokens_in_use"),
                       count_at(load, "tokens_cached"));
  }
  requests = describe_requests(status);
} catch (const Json::exception& error) {
  base::fail("/status is not as Larder's gateway gives it: {}", error.what());
}

}  // namespace larder::cli
