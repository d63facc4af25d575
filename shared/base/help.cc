#include "shared/base/help.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "shared/base/flags.h"
#include "shared/base/spelling.h"

namespace larder::base {
namespace {

constexpr std::size_t kColumns = 80;
constexpr std::size_t kMaxNameColumns = 24;
constexpr std::string_view kCommonOptions = "Common options";

HelpRow flag_row(const Option& option) {
  const std::string name =
      fmt::format("{} {}", fmt::join(flags_of(option), ", "), option.value_name);
  return {std::string(trim(name)), option.help};
}

void add_positional(HelpPage& page, const Option& option) {
  page.usage += fmt::format(fmt::runtime(option.required ? " {}{}" : " [{}{}]"), option.value_name,
                            option.repeats ? "..." : "");
  page.add("Arguments", {option.value_name, option.help});
}

void add_flags(HelpPage& page, const Command& command) {
  std::vector<const Option*> left;
  for (const Option& option : command.options) {
    if (!flags_of(option).empty()) left.push_back(&option);
  }
  const auto add = [&](const auto& is_next, std::string_view heading) {
    for (const Option* option : left) {
      if (!is_next(option)) continue;
      HelpRow row = flag_row(*option);
      if (is_positional(*option))
        row.description = "The same as the argument " + option->value_name;
      page.add(heading.empty() ? option->group : heading, std::move(row));
    }
    std::erase_if(left, is_next);
  };
  for (const std::string& flag : command.common) {
    add([&](const Option* option) { return flags_of(*option).back() == flag; }, kCommonOptions);
  }
  add([](const Option* option) { return option->group.empty(); }, kCommonOptions);
  add(
      [](const Option* option) {
        return option->group != kOtherOptions && !is_positional(*option);
      },
      "");
  add([](const Option*) { return true; }, kOtherOptions);
}

std::string format_row(const HelpRow& row, std::size_t name_columns) {
  const bool fits = row.name.size() <= name_columns;
  return (fits ? "" : fmt::format("  {}\n", row.name)) +
         wrap(fmt::format("  {:{}}  ", fits ? row.name : "", name_columns), row.description);
}

}  // namespace

void HelpPage::add(std::string_view heading, HelpRow row) {
  auto section = std::ranges::find(sections, heading, &HelpSection::heading);
  if (section == sections.end()) section = sections.insert(section, {std::string(heading)});
  section->rows.push_back(std::move(row));
}

HelpPage help_page(const Command& command) {
  HelpPage page{.usage = command.name,
                .summary = command.summary + ".",
                .examples = command.examples,
                .notes = command.notes};
  for (const bool repeats : {false, true}) {
    for (const Option& option : command.options) {
      if (is_positional(option) && option.repeats == repeats) add_positional(page, option);
    }
  }
  for (const Option& option : command.options) {
    if (option.required && !is_positional(option)) page.usage += " " + flag_row(option).name;
  }
  page.usage += " [OPTIONS]";
  add_flags(page, command);
  page.add(kOtherOptions, {"--version", "Print the version and the commit"});
  page.add(kOtherOptions, {"-h, --help", "Print this help"});
  return page;
}

std::string format_help(const HelpPage& page) {
  std::vector<std::string> blocks;
  if (!page.usage.empty()) blocks.push_back(fmt::format("Usage: {}\n", page.usage));
  if (!page.summary.empty()) blocks.push_back(wrap("", page.summary));
  if (!page.examples.empty()) {
    blocks.push_back(
        fmt::format("Examples:\n  {}\n", fmt::join(split(page.examples, "\n"), "\n  ")));
  }
  std::size_t name_columns = 1;
  for (const HelpSection& section : page.sections) {
    for (const HelpRow& row : section.rows) {
      if (row.name.size() <= kMaxNameColumns)
        name_columns = std::max(name_columns, row.name.size());
    }
  }
  for (const HelpSection& section : page.sections) {
    blocks.push_back(section.heading + ":\n");
    for (const HelpRow& row : section.rows) blocks.back() += format_row(row, name_columns);
  }
  for (const std::string_view paragraph : split(page.notes, "\n")) {
    if (!paragraph.empty()) blocks.push_back(wrap("", paragraph));
  }
  return fmt::format("{}", fmt::join(blocks, "\n"));
}

std::string wrap(std::string_view lead, std::string_view text) {
  std::string lines(lead);
  std::size_t column = lead.size();
  for (const std::string_view word : split(text, " ")) {
    if (column > lead.size() && column + 1 + word.size() > kColumns) {
      column = lead.size();
      lines.append("\n").append(column, ' ');
    } else if (column > lead.size()) {
      ++column;
      lines += ' ';
    }
    column += word.size();
    lines += word;
  }
  return lines + '\n';
}

}  // namespace larder::base
