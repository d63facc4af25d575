#include "shared/base/service.h"

#include <sys/resource.h>

#include <csignal>

#include "shared/base/error.h"
#include "shared/base/settings_flags.h"

namespace larder::base {
namespace {

// The usual soft limit of 1,024 is too few for a model's shards or a gateway's connections.
void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) fail_errno("cannot read the descriptor limit");
  limit.rlim_cur = limit.rlim_max;
  if (::setrlimit(RLIMIT_NOFILE, &limit) != 0) {
    log_warning("cannot raise the descriptor limit to {}", limit.rlim_max);
  }
}

}  // namespace

int run_service(std::string_view name, int argc, char** argv,
                const std::function<void(const Settings&, Lifeline&)>& serve) {
  try {
    start_logging(name, LogLevel::kInfo);
    std::signal(SIGPIPE, SIG_IGN);
    const std::optional<Settings> settings =
        parse_settings({program_invocation_short_name,
                        "One of Larder's services. `larder serve` and `larder worker` start them."},
                       Arguments(argv, argc).subspan(1));
    if (!settings) return 0;
    if (settings->model.empty()) fail<UsageError>("no model is given");
    start_logging(name, settings->log_level);
    raise_descriptor_limit();
    Lifeline lifeline;
    serve(*settings, lifeline);
    return 0;
  } catch (const UsageError& error) {
    log_line(LogLevel::kError, error.what());
    return 2;
  } catch (const std::exception& error) {
    log_line(LogLevel::kError, error.what());
    return 1;
  }
}

}  // namespace larder::base
