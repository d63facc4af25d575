#include "shared/base/settings_flags.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "shared/base/error.h"
#include "shared/base/help.h"
#include "shared/base/listener.h"
#include "shared/base/settings_file.h"
#include "shared/base/settings_table.h"
#include "shared/base/spelling.h"

namespace larder::base {
namespace {

struct Group {
  std::string_view heading;
  std::string_view names;  // of settings, with spaces between them
};

// In the order of the help. A setting that is in none comes last.
constexpr Group kGroups[] = {
    {"Memory and speed",
     "memory expert-cache kv-cache context parallel threads prefill-chunk kv-type dense-type "
     "prefetch speculation"},
    {"Defaults of requests",
     "max-tokens temperature top-k top-p min-p repetition-penalty presence-penalty "
     "frequency-penalty seed reasoning-effort chat-template-kwargs"},
    {"Faster and less exact", "expert-top-k expert-top-p expert-stickiness"},
    {"The model", "model models alias chat-template rope-scaling mmproj image-max-tokens"},
    {"The server",
     "instance host port api-key tls-cert tls-key isolate-keys allow-hosts allow-origins "
     "public-metrics queue drain "
     "watchdog state-dir state-size"},
    {"GPUs", "gpu gpu-memory gpu-offload"},
    {"More drives and machines", "mirror read-timeout workers worker-key share"},
};

// The index in kGroups, or its size.
std::size_t group_of(const Setting* setting) {
  const auto has_it = [&](const Group& group) {
    return std::ranges::count(split(group.names, " "), setting->name) > 0;
  };
  return std::ranges::find_if(kGroups, has_it) - std::begin(kGroups);
}

std::string names_of(const Setting& setting) {
  if (setting.name == "model") return "model,--model";
  if (setting.name == "max-tokens") return "-n,--max-tokens";
  return fmt::format("--{}", setting.name);
}

Option flag_for(const Setting& setting, Settings& settings) {
  const std::string fallback = setting.print(Settings());
  const std::size_t group = group_of(&setting);
  return {
      .names = names_of(setting),
      .value_name = std::string(setting.value_name),
      .help = std::string(setting.help) + (fallback.empty() ? "" : " [" + fallback + "]"),
      .take = [&setting, &settings](const std::string& text) { setting.parse(settings, text); },
      .repeats = setting.repeats,
      .group = std::string(group < std::size(kGroups) ? kGroups[group].heading : kOtherOptions)};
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
  command.options.push_back({.names = "--config",
                             .value_name = "FILE",
                             .help = "A YAML file of settings; a flag wins over it",
                             .take =
                                 [&](const std::string& path) {
                                   settings = read_settings_file(path);
                                   settings.file = path;
                                   take_api_key_variable(settings);
                                 },
                             .group = std::string(kOtherOptions)});
  std::vector<const Setting*> flags;
  for (const Setting& setting : settings_table()) {
    if (offered == nullptr || offered(setting.name)) {
      flags.push_back(&setting);
    } else {
      command.withheld.push_back(fmt::format("--{}", setting.name));
    }
  }
  std::ranges::stable_sort(flags, {}, group_of);
  for (const Setting* setting : flags) command.options.push_back(flag_for(*setting, settings));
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

SettingValues values_of(const Settings& settings) {
  SettingValues values;
  for (const Setting& setting : settings_table())
    values.emplace(setting.name, setting.print(settings));
  return values;
}

Settings with_values(const Settings& settings, const SettingValues& values) {
  if (values.empty()) return settings;
  Settings result;
  for (const Setting& setting : settings_table()) {
    const auto given = values.find(std::string(setting.name));
    const std::string text = given != values.end() ? given->second : setting.print(settings);
    if (text != setting.print(Settings())) setting.parse(result, text);
  }
  return result;
}

void require_api_key_off_loopback(const ServerOptions& server) {
  if (server.api_keys.empty() && !is_loopback(server.host)) {
    fail<UsageError>("host {} is open to other machines, so it needs a key: set {} or api-key",
                     server.host, kApiKeyVariable);
  }
}

}  // namespace larder::base
