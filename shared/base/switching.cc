#include "shared/base/switching.h"

#include <fmt/format.h>

#include <algorithm>
#include <cassert>
#include <vector>

#include "shared/base/help.h"
#include "shared/base/spelling.h"

namespace larder::base {
namespace {

using Text = std::string_view;

constexpr Text kPage =
#include <switching.inc>
    ;

struct Row {
  Text program;
  Text theirs;
  Text ours;
  Text note;
  bool suits_command = false;
};

std::vector<Row> read_rows(Text command) {
  std::vector<Row> rows;
  Text program;  // empty between tables
  bool suits_command = false;
  for (const Text line : split(kPage, "\n")) {
    if (!line.starts_with('|')) {
      program = {};
      if (line.starts_with('#')) suits_command = false;
      if (line.find(fmt::format("`{}`", command)) != Text::npos) suits_command = true;
    } else if (!line.starts_with("|-")) {
      // A bar within a cell has a backslash before it, and no space.
      const std::vector<Text> cells = split(line.substr(1), " |");
      assert(cells.size() == 4);
      if (program.empty()) {
        program = trim(cells.at(0));
      } else {
        rows.push_back(
            {program, trim(cells.at(0)), trim(cells.at(1)), trim(cells.at(2)), suits_command});
      }
    }
  }
  return rows;
}

// Without Markdown's marks, and with a link's text alone.
std::string plain(Text markdown) {
  std::string text;
  bool in_code = false;
  for (std::size_t i = 0; i < markdown.size(); ++i) {
    const char letter = markdown[i];
    if (letter == '`') {
      in_code = !in_code;
    } else if (!in_code && markdown.substr(i).starts_with("](")) {
      i = std::min(markdown.find(')', i), markdown.size());
    } else if (!markdown.substr(i).starts_with("\\|") &&
               (in_code || (letter != '[' && letter != '*'))) {
      text += letter;
    }
  }
  return text;
}

// Short flags differ by letter case. Long ones are written with either '_' or '-'.
std::string normalized(Text word) {
  if (word.starts_with('-') && !word.starts_with("--")) return std::string(word);
  std::string name = lower_case(word);
  std::ranges::replace(name, '_', '-');
  return name;
}

bool matches(Text span, const std::string& typed) {
  const std::vector<Text> words = split(span, " ");
  if (words.size() > 1 && (words[0] == "ollama" || words[0] == "coli")) return words[1] == typed;
  // Ollama's parameters are tried as flags too. Variables, which are in capitals, are not.
  if (words.size() == 1 && typed == "--" + normalized(span) && span == lower_case(span))
    return true;
  if (words.size() == 1 && !span.ends_with('*')) return normalized(span) == typed;
  return std::ranges::any_of(words, [&](Text word) {
    if (!word.starts_with('-')) return word.starts_with('/') && word == typed;
    return word.ends_with('*') ? typed.starts_with(word.substr(0, word.size() - 1)) : word == typed;
  });
}

bool names(const Row& row, const std::string& typed) {
  const std::vector<Text> pieces = split(row.theirs, "`");
  for (std::size_t i = 1; i < pieces.size(); i += 2) {
    if (matches(pieces[i], typed)) return true;
  }
  return false;
}

std::string format_answer(const Row& row) {
  const auto line = [](Text label, Text cell) {
    return cell.empty() ? "" : wrap(fmt::format("  {:11}", label), plain(cell));
  };
  return line(fmt::format("{}:", row.program), row.theirs) + line("Larder:", row.ours) +
         line("Note:", row.note);
}

}  // namespace

std::optional<std::string> switching_advice(std::string_view typed, std::string_view command) {
  const std::string habit = normalized(typed);
  std::vector<Row> found;
  for (const Row& row : read_rows(command)) {
    if (!names(row, habit)) continue;
    const auto earlier = std::ranges::find(found, row.program, &Row::program);
    if (earlier == found.end()) {
      found.push_back(row);
    } else if (row.suits_command && !earlier->suits_command) {
      *earlier = row;
    }
  }
  if (found.empty()) return std::nullopt;
  std::string advice;
  for (const Row& row : found) advice += format_answer(row);
  advice.pop_back();
  return advice;
}

}  // namespace larder::base
