// Telling a command's flags from its other arguments, and from the flags of other programs. A
// parser by POSIX's rules reads llama.cpp's `-hf` as `-h -f`, and its `-ngl` as `-n gl`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "shared/base/command_line.h"

namespace larder::base {

bool is_positional(const Option& option);

// {"-p", "--prompt"}. They point into `option`.
std::vector<std::string_view> flags_of(const Option& option);

struct SortedArguments {
  std::vector<std::string> flags;  // each with its value, in their order
  std::vector<std::string> words;  // for the positionals
  bool asks_for_help = false;
  bool asks_for_version = false;
};

// Unless the help is asked for, throws a UsageError for a flag that is unknown or lacks its value.
SortedArguments sort_arguments(const Command& command, Arguments arguments);

}  // namespace larder::base
