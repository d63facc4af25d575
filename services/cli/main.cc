#include <csignal>

#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"
#include "shared/base/error.h"

namespace {

int report(const std::exception& error, int exit_status) {
  larder::cli::print_note(std::string("larder: ") + error.what());
  return exit_status;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace larder;
  std::signal(SIGPIPE, SIG_IGN);  // a closed pipe must not skip the cleaning up
  std::signal(SIGCHLD, SIG_DFL);  // were it ignored, children would leave no status
  try {
    cli::dispatch(base::Arguments(argv, argc).subspan(1));
    return 0;
  } catch (const cli::Stopped& stopped) {
    cli::exit_by_signal(stopped.signal);
  } catch (const base::UsageError& error) {
    return report(error, 2);
  } catch (const std::exception& error) {
    return report(error, 1);
  }
}
