#include "shared/base/service.h"

#include <csignal>

#include "shared/base/error.h"
#include "shared/base/read_file.h"
#include "shared/base/settings_flags.h"

namespace larder::base {

int run_service(std::string_view name, int argc, char** argv,
                const std::function<void(const Settings&, Lifeline&)>& serve) {
  try {
    start_logging(name, LogLevel::kInfo);
    std::signal(SIGPIPE, SIG_IGN);
    const std::optional<Settings> settings =
        parse_settings({program_invocation_short_name,
                        "One of Larder's services, which `larder serve` and `larder worker` start"},
                       Arguments(argv, argc).subspan(1));
    if (!settings) return 0;
    if (settings->source.model.empty()) fail<UsageError>("no model is given");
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
