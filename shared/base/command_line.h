// Command lines, for the verbs and the services alike. CLI11 stays behind this header because it is
// slow to compile.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace larder::base {

using Arguments = std::span<char* const>;

struct Option {
  std::string names;       // "-p,--prompt"; a name without dashes is a positional
  std::string value_name;  // empty for a switch
  std::string help;
  // Called if the option is given, with its last value, in the order of Command::options. May
  // throw a UsageError.
  std::function<void(const std::string&)> take;
  bool required = false;
  bool repeats = false;  // `take` gets all its values, a line for each
};

struct Command {
  std::string name;  // "larder serve"
  std::string summary;
  std::vector<Option> options;
};

// `arguments` are those after the command's name. Returns false if they asked for help, which has
// then been printed. Throws a UsageError, which for an unknown flag suggests the nearest.
[[nodiscard]] bool parse_command_line(const Command& command, Arguments arguments);

}  // namespace larder::base
