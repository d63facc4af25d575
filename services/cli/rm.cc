#include <unistd.h>

#include "services/cli/hub/removal.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/terminal/table.h"
#include "services/cli/verbs.h"
#include "shared/base/error.h"
#include "shared/base/spelling.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

constexpr std::chrono::seconds kPipedAnswerPatience(3);
constexpr std::size_t kMostAnswerBytes = 1024;

// A byte at a time, so that the next line is left for the next command.
std::string read_answer(std::chrono::milliseconds patience) {
  std::string line;
  char letter = 0;
  while (line.size() < kMostAnswerBytes && wait_readable({STDIN_FILENO}, patience) &&
         ::read(STDIN_FILENO, &letter, 1) == 1 && letter != '\n') {
    line += letter;
  }
  return base::lower_case(base::trim(base::plain_text(line)));
}

// As for `rm -i`, a pipe may answer too.
void ask_to_remove(const Removal& removal) {
  const bool is_terminal = ::isatty(STDIN_FILENO) != 0;
  std::vector<TableRow> rows;
  rows.reserve(removal.parts.size());
  for (const Removal::Part& part : removal.parts)
    rows.push_back({part.name, base::format_bytes(part.bytes), part.stem});
  fmt::print(stderr, "{}Remove {}, and free {}? [y/N]{}", format_table(rows),
             rows.size() == 1 ? "it" : "these", base::format_bytes(removal.freed_bytes),
             is_terminal ? " " : "\n");
  const std::string answer = read_answer(is_terminal ? kForever : kPipedAnswerPatience);
  if (answer == "y" || answer == "yes") return;
  base::fail("nothing was removed{}", is_terminal ? "" : "; without a terminal, add --yes");
}

}  // namespace

void remove_models(base::Command command, base::Arguments arguments) {
  std::vector<std::string> names;
  bool asks = true;
  command.options = {{.names = "name",
                      .value_name = "NAME",
                      .help = "A name that `larder list` shows; there may be several",
                      .take = [&](const std::string& name) { names.push_back(name); },
                      .repeats = true},
                     {"-y,--yes", "", "Do not ask", [&](const std::string&) { asks = false; }}};
  if (!base::parse_command_line(command, arguments)) return;
  if (names.empty()) base::fail<base::UsageError>("rm needs a name; `larder list` shows them");
  defer_stop_signals();  // so that Ctrl-C cannot leave half of a model
  const Removal removal = plan_removal(names);
  if (asks) ask_to_remove(removal);
  check_stop_signals();
  carry_out_removal(names, removal);
  for (const Removal::Part& part : removal.parts)
    print_result(fmt::format("deleted '{}'\n", part.name));
  print_note(fmt::format("Freed {}", base::format_bytes(removal.freed_bytes)));
}

}  // namespace larder::cli
