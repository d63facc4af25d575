#include <fmt/format.h>

#include <algorithm>

#include "services/cli/client/gateway_client.h"
#include "services/cli/launching/agents.h"
#include "services/cli/supervisor/claim.h"
#include "services/cli/terminal/output.h"
#include "services/cli/verbs.h"
#include "shared/base/settings_flags.h"

namespace larder::cli {
namespace {

// "a, b or c"
std::string agent_names() {
  std::string names;
  for (const Agent& agent : agents()) {
    if (!names.empty()) names += &agent == &agents().back() ? " or " : ", ";
    names += agent.name;
  }
  return names;
}

const Agent& find_agent(std::string_view name) {
  const auto found = std::ranges::find(agents(), name, &Agent::name);
  if (found == agents().end()) {
    base::fail<base::UsageError>("unknown agent '{}'; choose {}", name, agent_names());
  }
  return *found;
}

// Unlike `status`, this never becomes a system service's user, as whom the agent would then run.
std::string url_of(const std::string& name) {
  const base::Instance instance(name);
  if (!instance.any_service_runs() && !instance.is_system_service() &&
      base::Instance::system_owner(name)) {
    base::fail("instance '{}' is a system service; give its address with --url", name);
  }
  return find_gateway(instance);
}

Endpoint ask_gateway(std::string_view address, const std::string& api_key) {
  std::string url = without_trailing_slashes(address);
  if (url.ends_with("/v1")) url.resize(url.rfind('/'));
  if (url.find("://") == std::string::npos) url.insert(0, "http://");
  const InstanceStatus status = GatewayClient(url, api_key).status();
  if (!status.compute) {
    base::fail("{} is not ready, so its context is not known; try again when it has loaded", url);
  }
  return {url, api_key.empty() ? "none" : api_key, status.model, status.compute->context,
          status.takes_images};
}

}  // namespace

void launch(base::Command command, base::Arguments arguments) {
  const auto dashes = std::ranges::find(arguments, std::string_view("--"));
  std::string name;
  std::string url;
  bool print = false;
  command.summary += "; what follows -- goes to the agent";
  command.options = {
      {"agent", "AGENT", agent_names(), [&](const std::string& text) { name = text; }, true},
      {"--print", "", "Print the shell command instead, with the API key in it",
       [&](const std::string&) { print = true; }},
      {"--url", "URL", "The gateway to use [that of --instance]",
       [&](const std::string& text) { url = text; }},
  };
  const auto settings = base::parse_settings(
      std::move(command), base::Arguments(arguments.begin(), dashes),
      [](std::string_view setting) { return setting == "instance" || setting == "api-key"; });
  if (!settings) return;
  const Agent& agent = find_agent(name);
  const Endpoint endpoint =
      ask_gateway(url.empty() ? url_of(settings->instance) : url, settings->server.first_api_key());
  if (endpoint.context < agent.working_context) {
    print_note(fmt::format("larder: a context of {} is small for {}; serve with --context {}",
                           endpoint.context, agent.name, agent.working_context));
  }
  Recipe recipe = agent.recipe(endpoint);
  if (dashes != arguments.end()) {
    recipe.command.insert(recipe.command.end(), dashes + 1, arguments.end());
  }
  if (print) return print_result(shell_command(recipe));
  become(recipe);
  base::fail("{} is not in PATH; install it with `{}`", agent.name, agent.how_to_install);
}

}  // namespace larder::cli
