#include "shared/base/command_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "shared/base/error.h"
#include "shared/base/flags.h"
#include "shared/base/help.h"
#include "shared/base/version.h"

namespace larder::base {
namespace {

// CLI11 would split such a word as "[a, b]" if it gathered them itself.
bool takes_the_rest(const Option& option) { return option.repeats && is_positional(option); }

const CLI::Option* declare(CLI::App& app, const Option& option) {
  if (takes_the_rest(option)) return nullptr;
  if (option.value_name.empty()) return app.add_flag(option.names)->disable_flag_override();
  return app.add_option(option.names, CLI::callback_t())
      ->type_name(option.value_name)
      ->required(option.required)
      ->multi_option_policy(option.repeats ? CLI::MultiOptionPolicy::TakeAll
                                           : CLI::MultiOptionPolicy::TakeLast);
}

// With the flags first, `--model` fills its positional before a bare word can.
void parse(CLI::App& app, const SortedArguments& sorted) {
  std::vector<std::string> backwards(sorted.words.rbegin(), sorted.words.rend());
  backwards.emplace_back("--");
  backwards.insert(backwards.end(), sorted.flags.rbegin(), sorted.flags.rend());
  try {
    app.parse(std::move(backwards));
  } catch (const CLI::ParseError& error) {
    fail<UsageError>("{}; see `{} --help`", error.what(), app.get_name());
  }
}

void take(const Option& option, const CLI::Option& parsed) try {
  const CLI::results_t& values = parsed.results();
  option.take(option.repeats ? fmt::format("{}", fmt::join(values, "\n")) : values.back());
} catch (const UsageError& error) {
  fail<UsageError>("{}: {}", parsed.get_name(), error.what());
}

}  // namespace

bool parse_command_line(const Command& command, Arguments arguments) {
  const SortedArguments sorted = sort_arguments(command, arguments);
  if (sorted.asks_for_help) {
    fmt::print("{}", format_help(help_page(command)));
    return false;
  }
  if (sorted.asks_for_version) {
    fmt::print("{} {}\n", command.name.substr(0, command.name.find(' ')), version());
    return false;
  }

  CLI::App app("", command.name);
  app.allow_extras();
  std::vector<const CLI::Option*> declared;
  declared.reserve(command.options.size());
  for (const Option& option : command.options) declared.push_back(declare(app, option));
  parse(app, sorted);

  std::vector<std::string> rest = app.remaining();
  if (!rest.empty() && rest.front() == "--") rest.erase(rest.begin());
  if (!rest.empty() && std::ranges::none_of(command.options, takes_the_rest)) {
    fail<UsageError>("unexpected argument '{}'; see `{} --help`", rest.front(), command.name);
  }
  for (std::size_t i = 0; i < declared.size(); ++i) {
    if (declared[i] == nullptr) {
      for (const std::string& word : rest) command.options[i].take(word);
    } else if (declared[i]->count() > 0) {
      take(command.options[i], *declared[i]);
    }
  }
  return true;
}

}  // namespace larder::base
