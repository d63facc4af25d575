// Settings on a command line, in both directions.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/base/command_line.h"
#include "shared/base/settings.h"

namespace larder::base {

// It has a line for each key.
inline constexpr const char* kApiKeyVariable = "LARDER_API_KEY";

// Parses `command`'s own options, --config, and a flag for each setting that `offered` accepts (by
// default, all). A flag wins over the environment, and that over the file. Empty after --help
// or --version.
std::optional<Settings> parse_settings(Command command, Arguments arguments,
                                       bool (*offered)(std::string_view name) = nullptr);

// The flags that give another process these settings, but for the API keys, which ps would show.
std::vector<std::string> settings_arguments(const Settings& settings);

// Every setting's text, by its name.
using SettingValues = std::map<std::string, std::string>;
SettingValues values_of(const Settings& settings);

// With these in place of its own. Names that this program does not know are passed over.
Settings with_values(const Settings& settings, const SettingValues& values);

// Throws a UsageError if other machines could reach the gateway without a key.
void require_api_key_off_loopback(const ServerOptions& server);

}  // namespace larder::base
