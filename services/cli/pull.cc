#include "services/cli/hub/hub.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"

namespace larder::cli {

void pull(base::Command command, base::Arguments arguments) {
  std::string model;
  Check check = Check::kHeaders;
  command.options = {
      {.names = "model",
       .value_name = "NAME",
       .help = "org/repo, org/repo:Q4_K_M for one GGUF of several, or the model page's URL",
       .take = [&](const std::string& text) { model = text; },
       .required = true},
      {"--no-check", "", "Download it even if its headers show that Larder cannot serve it",
       [&](const std::string&) { check = Check::kNone; }}};
  if (!base::parse_command_line(command, arguments)) return;
  defer_stop_signals();
  print_result(pull_model(model, check).string() + "\n");
}

}  // namespace larder::cli
