#include "shared/policy/replay.h"

#include <algorithm>

#include "services/cli/terminal/output.h"
#include "services/cli/verbs.h"
#include "shared/base/error.h"
#include "shared/base/settings_table.h"
#include "shared/policy/trace.h"

namespace larder::cli {
namespace {

base::Size parse_share(const std::string& text) {
  base::Settings settings;
  base::find_setting("expert-cache").parse(settings, text);
  if (!settings.expert_cache || settings.expert_cache->bytes > 0) {
    base::fail<base::UsageError>("a trace has no sizes, so give a share such as 25%, or min");
  }
  return *settings.expert_cache;
}

}  // namespace

void replay(base::Command command, base::Arguments arguments) {
  std::string path;
  base::Size cache;
  bool json = false;
  command.options = {
      {.names = "trace",
       .value_name = "FILE",
       .help = "JSON Lines: the numbers of layers and experts, then each token's routing",
       .take = [&](const std::string& text) { path = text; },
       .required = true},
      {.names = "--expert-cache",
       .value_name = "N%",
       .help = "A share of all experts, or min",
       .take = [&](const std::string& text) { cache = parse_share(text); },
       .required = true},
      {"--json", "", "Print JSON", [&](const std::string&) { json = true; }},
  };
  if (!base::parse_command_line(command, arguments)) return;

  const policy::Trace trace = policy::read_trace(path);
  const std::uint64_t experts = std::uint64_t{trace.layers} * trace.experts;
  const std::uint64_t slots = std::max<std::uint64_t>(1, cache.of(experts));
  const auto [accesses, misses] = policy::replay(trace, slots);
  if (json) {
    print_result(fmt::format("{{\"slots\": {}, \"accesses\": {}, \"misses\": {}}}\n", slots,
                             accesses, misses));
  } else {
    const double hits = 100.0 * (accesses - misses) / std::max<std::uint64_t>(1, accesses);
    print_result(fmt::format("{} of {} experts cached · {} accesses · {} misses · {:.1f}% hits\n",
                             slots, experts, accesses, misses, hits));
  }
}

}  // namespace larder::cli
