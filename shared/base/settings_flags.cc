#include "shared/base/settings_flags.h"

#include <cstdlib>
#include <sstream>

#include "shared/base/error.h"
#include "shared/base/listener.h"
#include "shared/base/settings_file.h"
#include "shared/base/settings_table.h"

namespace larder::base {
namespace {

std::string names_of(const Setting& setting) {
  if (setting.name == "model") return "model,--model";
  if (setting.name == "max-tokens") return "-n,--max-tokens";
  return fmt::format("--{}", setting.name);
}

Option flag_for(const Setting& setting, Settings& settings) {
  const std::string fallback = setting.print(Settings());
  return {.names = names_of(setting),
          .value_name = std::string(setting.value_name),
          .help = std::string(setting.help) + (fallback.empty() ? "" : " [" + fallback + "]"),
          .take = [&setting, &settings](const std::string& text) { setting.parse(settings, text); },
          .repeats = setting.repeats};
}

void take_api_key_variable(Settings& settings) {
  const char* key = std::getenv(kApiKeyVariable);
  if (key == nullptr || *key == '\0') return;
  try {
    find_setting("api-key").parse(settings, key);
  } catch (const UsageError& error) {
    fail<UsageError>("{}: {}", kApiKeyVariable, error.what());
  }
}

}  // namespace

std::optional<Settings> parse_settings(Command command, Arguments arguments,
                                       bool (*offered)(std::string_view name)) {
  Settings settings;
  take_api_key_variable(settings);
  // Options are taken in the order of this list, so the file comes before every flag.
  command.options.push_back({"--config", "FILE", "A YAML file of settings; a flag wins over it",
                             [&](const std::string& path) {
                               settings = read_settings_file(path);
                               take_api_key_variable(settings);
                             }});
  for (const Setting& setting : settings_table()) {
    if (offered == nullptr || offered(setting.name)) {
      command.options.push_back(flag_for(setting, settings));
    }
  }
  if (!parse_command_line(command, arguments)) return std::nullopt;
  return settings;
}

std::vector<std::string> settings_arguments(const Settings& settings) {
  std::vector<std::string> arguments;
  for (const Setting& setting : settings_table()) {
    const std::string value = setting.print(settings);
    if (setting.name == "api-key" || value == setting.print(Settings())) continue;
    std::istringstream values(value);
    for (std::string one; std::getline(values, one, setting.repeats ? '\n' : '\0');)
      arguments.push_back(fmt::format("--{}={}", setting.name, one));
  }
  return arguments;
}

void require_api_key_off_loopback(const Settings& settings) {
  if (settings.api_keys.empty() && !is_loopback(settings.host)) {
    fail<UsageError>("host {} is open to other machines, so it needs a key: set {} or api-key",
                     settings.host, kApiKeyVariable);
  }
}

}  // namespace larder::base
