// The text of --help. The scripts in packaging/ make the completions and the man page from it, so
// its form is a contract:
//
//   Usage: larder VERB ...         the first line
//   A paragraph.                   at the margin, with empty lines around it
//   Heading:                       at the margin, after an empty line, with its rows below it
//     name  description            two spaces or more part them; a deeper line continues a row
//
// The lines under "Examples:" are not rows.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "shared/base/command_line.h"

namespace larder::base {

// The heading of the group that comes last.
inline constexpr std::string_view kOtherOptions = "Other options";

struct HelpRow {
  std::string name;
  std::string description;
};

struct HelpSection {
  std::string heading;
  std::vector<HelpRow> rows;
};

// Any part may be empty.
struct HelpPage {
  void add(std::string_view heading, HelpRow row);  // to that section, or to a new last one

  std::string usage;
  std::string summary;
  std::string examples;  // as in a Command
  std::vector<HelpSection> sections;
  std::string notes;  // likewise
};

HelpPage help_page(const Command& command);

// For 80 columns.
std::string format_help(const HelpPage& page);

// `lead` and then `text`, whose further lines start at the column after `lead`. It ends a line.
std::string wrap(std::string_view lead, std::string_view text);

}  // namespace larder::base
