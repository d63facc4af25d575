#include <fmt/format.h>

#include <algorithm>

#include "services/cli/client/target.h"
#include "services/cli/http/tunnel.h"
#include "services/cli/launching/agents.h"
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
GatewayClient connect_as_caller(const Target& target, const base::Settings& settings) {
  const base::Instance instance(settings.instance);
  if (target.url.empty() && !instance.any_service_runs() && !instance.is_system_service() &&
      base::Instance::system_owner(instance.name())) {
    base::fail("instance '{}' is a system service; give its address with --url", instance.name());
  }
  return target.connect(instance, settings.server.first_api_key());
}

Endpoint ask_gateway(const GatewayClient& gateway, const std::string& api_key) {
  const InstanceStatus status = gateway.status();
  if (!status.compute) {
    base::fail("{} is not ready, so its context is not known; try again when it has loaded",
               gateway.url());
  }
  return {gateway.url(), api_key.empty() ? "none" : api_key, status.model, status.compute->context,
          status.takes_images};
}

// No agent can pin a key, and each has its own rules for a certificate that it is given.
std::string url_for_agent(const GatewayClient& gateway, bool prints) {
  if (!gateway.url().starts_with("https://") || gateway.trust().is_usual()) return gateway.url();
  if (!prints) return open_tunnel(gateway.url(), gateway.trust());
  print_note(fmt::format(
      "larder: the agent must trust the certificate of {}; without --print, it need not",
      gateway.url()));
  return gateway.url();
}

}  // namespace

void launch(base::Command command, base::Arguments arguments) {
  const auto dashes = std::ranges::find(arguments, std::string_view("--"));
  std::string name;
  std::string model;
  Target target;
  bool print = false;
  command.summary += "; what follows -- goes to the agent";
  command.options = {
      {"agent", "AGENT", agent_names(), [&](const std::string& text) { name = text; }, true},
      {"--print", "", "Print the shell command instead, with the API key in it",
       [&](const std::string&) { print = true; }},
      {"-m,--model", "NAME", "Which of the server's models [its only one that writes text]",
       [&](const std::string& text) { model = text; }},
  };
  target.add_options(command, "The gateway to use");
  const auto settings = base::parse_settings(
      std::move(command), base::Arguments(arguments.begin(), dashes),
      [](std::string_view setting) { return setting == "instance" || setting == "api-key"; });
  if (!settings) return;
  const Agent& agent = find_agent(name);
  GatewayClient gateway = connect_as_caller(target, *settings);
  use_chosen_model(gateway, model, "name one of these with --model");
  Endpoint endpoint = ask_gateway(gateway, settings->server.first_api_key());
  endpoint.url = url_for_agent(gateway, print);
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
