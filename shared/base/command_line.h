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
  // `take` gets all its values, a line for each. A positional that repeats gets the words that the
  // other positionals leave, in a call each.
  bool repeats = false;
  std::string group;  // its heading in the help; without one it is among the common options
};

struct Command {
  std::string name;  // "larder serve"
  std::string summary;
  std::vector<Option> options;
  std::string examples;               // lines for a shell, and comments that start with "# "
  std::string notes;                  // a line for each paragraph that ends the help
  std::vector<std::string> common;    // long flags that lead the help, whatever their groups
  std::vector<std::string> withheld;  // flags that other commands take, and this one does not
};

// `arguments` are those after the command's name. Returns false if they asked for the help or the
// version, which has then been printed. Throws a UsageError, which for an unknown flag says what
// to write instead, if that is known.
[[nodiscard]] bool parse_command_line(const Command& command, Arguments arguments);

}  // namespace larder::base
