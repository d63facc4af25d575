#include "shared/base/command_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "shared/base/error.h"
#include "shared/base/spelling.h"

namespace larder::base {
namespace {

constexpr std::size_t kHelpColumn = 30;

const CLI::Option* declare(CLI::App& app, const Option& option) {
  if (option.value_name.empty()) {
    return app.add_flag(option.names, option.help)->disable_flag_override();
  }
  return app.add_option(option.names, CLI::callback_t(), option.help)
      ->type_name(option.value_name)
      ->required(option.required)
      ->multi_option_policy(option.repeats ? CLI::MultiOptionPolicy::TakeAll
                                           : CLI::MultiOptionPolicy::TakeLast);
}

void refuse_leftovers(const CLI::App& app) {
  std::vector<std::string> leftovers = app.remaining();
  std::erase(leftovers, "--");
  if (leftovers.empty()) return;
  const std::string& first = leftovers.front();
  if (!first.starts_with('-')) fail<UsageError>("unexpected argument '{}'", first);
  std::vector<std::string_view> names;
  for (const CLI::Option* option : app.get_options()) {
    names.insert(names.end(), option->get_lnames().begin(), option->get_lnames().end());
  }
  const std::string flag = first.substr(0, first.find('='));
  const std::string bare = flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
  fail<UsageError>("unknown flag {}; did you mean --{}?", flag, nearest_name(bare, names));
}

}  // namespace

bool parse_command_line(const Command& command, Arguments arguments) {
  CLI::App app(command.summary, command.name);
  app.allow_extras();
  app.get_formatter()->column_width(kHelpColumn);
  std::vector<const CLI::Option*> declared;
  declared.reserve(command.options.size());
  for (const Option& option : command.options) declared.push_back(declare(app, option));

  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    return false;
  } catch (const CLI::ParseError& error) {
    refuse_leftovers(app);  // a misspelt flag explains a missing one
    throw UsageError(error.what());
  }
  refuse_leftovers(app);

  for (std::size_t i = 0; i < declared.size(); ++i) {
    if (declared[i]->count() == 0) continue;
    try {
      const Option& option = command.options[i];
      const CLI::results_t& values = declared[i]->results();
      option.take(option.repeats ? fmt::format("{}", fmt::join(values, "\n")) : values.back());
    } catch (const UsageError& error) {
      fail<UsageError>("{}: {}", declared[i]->get_name(), error.what());
    }
  }
  return true;
}

}  // namespace larder::base
