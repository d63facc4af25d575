// The one list of settings. Flags, --help, YAML keys and the services' arguments all come from it.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "shared/base/settings.h"

namespace larder::base {

struct Setting {
  std::string_view name;
  std::string_view value_name;
  std::string_view help;
  void (*parse)(Settings&, std::string_view text);  // throws a UsageError
  std::string (*print)(const Settings&);            // what `parse` reads back; empty if unset
  bool repeats = false;  // its flag may be given again, and its text has a line for each value
  bool is_request_field = false;  // it gives the default of the field with its name, '_' for '-'
};

std::span<const Setting> settings_table();

// Throws a UsageError that says what to write instead, if that is known.
const Setting& find_setting(std::string_view name);

}  // namespace larder::base
