#include <malloc.h>

#include "services/cli/swapping/changes.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"
#include "shared/base/error.h"
#include "shared/base/lifeline.h"
#include "shared/base/log.h"
#include "shared/base/settings_flags.h"
#include "shared/checkpoint/holder.h"
#include "shared/families/model.h"

namespace larder::cli {
namespace {

// A model that cannot be opened is for the services to refuse, each in its own log.
std::optional<checkpoint::Holder> try_holding(base::Command command,
                                              base::Arguments arguments) try {
  const std::optional<base::Settings> settings =
      base::parse_settings(std::move(command), arguments);
  if (!settings) return std::nullopt;
  base::start_logging("holder", settings->log_level);
  checkpoint::Holder holder(settings->source, [&](const checkpoint::Checkpoint& checkpoint) {
    families::describe(checkpoint, settings->load);
  });
  const base::Instance instance(settings->instance);
  instance.create_folder();
  if (base::LocalSocket::connect(instance.holder_socket_path()))
    base::fail("instance '{}' already holds its files", instance.name());
  swap::write_record(instance, first_record(*settings));
  holder.listen(instance);
  return holder;
} catch (const std::exception&) {
  base::notify("READY=1");
  throw;
}

}  // namespace

void hold(base::Command command, base::Arguments arguments) {
  const std::optional<checkpoint::Holder> holder = try_holding(std::move(command), arguments);
  if (!holder) return;
  ::malloc_trim(0);
  base::notify("READY=1");
  while (true) {
    wait_readable({holder->descriptor()}, kForever);
    holder->answer();
  }
}

}  // namespace larder::cli
