#include "shared/base/flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "shared/base/error.h"
#include "shared/base/spelling.h"
#include "shared/base/switching.h"

namespace larder::base {
namespace {

using Text = std::string_view;

Text without_dashes(Text flag) {
  return flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
}

// One dash or two, and then a letter.
bool looks_like_flag(Text word) {
  const Text bare = without_dashes(word);
  const std::size_t dashes = word.size() - bare.size();
  return (dashes == 1 || dashes == 2) && !bare.empty() &&
         std::isalpha(static_cast<unsigned char>(bare.front())) != 0;
}

const Option* find_option(const Command& command, Text flag) {
  const auto found = std::ranges::find_if(command.options, [&](const Option& option) {
    return std::ranges::count(flags_of(option), flag) > 0;
  });
  return found == command.options.end() ? nullptr : &*found;
}

// As in `-n5` or `-pHello`. Small letters alone are taken for a flag's name.
bool has_attached_value(const Command& command, Text name) {
  const Option* option = find_option(command, name.substr(0, 2));
  return option != nullptr && !option->value_name.empty() &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz-") != Text::npos;
}

std::string describe_unknown(const Command& command, Text flag) {
  if (std::ranges::count(command.withheld, flag) > 0) {
    return fmt::format("`{0}` does not take {1}; see `{0} --help`", command.name, flag);
  }
  if (const auto advice = switching_advice(flag, command.name)) {
    return fmt::format("unknown flag {}\n{}", flag, *advice);
  }
  std::vector<Text> names = {"help", "version"};
  for (const Option& option : command.options) {
    for (const Text known : flags_of(option)) {
      if (known.starts_with("--")) names.push_back(known.substr(2));
    }
  }
  if (const auto near = near_name(without_dashes(flag), names)) {
    return fmt::format("unknown flag {}; did you mean --{}?", flag, *near);
  }
  return fmt::format("unknown flag {}; see `{} --help`", flag, command.name);
}

}  // namespace

bool is_positional(const Option& option) { return !option.names.starts_with('-'); }

std::vector<std::string_view> flags_of(const Option& option) {
  std::vector<Text> names = split(option.names, ",");
  std::erase_if(names, [](Text name) { return !name.starts_with('-'); });
  return names;
}

SortedArguments sort_arguments(const Command& command, Arguments arguments) {
  SortedArguments sorted;
  std::vector<std::string> mistakes;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const Text word = *next++;
    const Text name = word.substr(0, word.find('='));
    const Option* option = find_option(command, name);
    if (word == "--") {
      sorted.words.insert(sorted.words.end(), next, arguments.end());
      break;
    }
    if (!looks_like_flag(word)) {
      sorted.words.emplace_back(word);
    } else if (name == "-h" || name == "--help") {
      sorted.asks_for_help = true;
    } else if (name == "--version") {
      sorted.asks_for_version = true;
    } else if (option == nullptr && !has_attached_value(command, name)) {
      mistakes.push_back(describe_unknown(command, name));
    } else if (option == nullptr || option->value_name.empty()) {
      sorted.flags.emplace_back(word);
    } else if (name != word) {
      sorted.flags.emplace_back(name);
      sorted.flags.emplace_back(word.substr(name.size() + 1));
    } else if (next != arguments.end()) {
      sorted.flags.emplace_back(name);
      sorted.flags.emplace_back(*next++);
    } else {
      mistakes.push_back(fmt::format("{0} needs a value: {0} {1}", name, option->value_name));
    }
  }
  // A command that was pasted from another program has several.
  if (!mistakes.empty() && !sorted.asks_for_help) fail<UsageError>("{}", fmt::join(mistakes, "\n"));
  return sorted;
}

}  // namespace larder::base
