#include "shared/swap/service.h"

#include <sys/prctl.h>

#include <csignal>

#include "shared/base/error.h"
#include "shared/base/read_file.h"
#include "shared/base/settings_flags.h"

namespace larder::swap {
namespace {

base::Settings apply(const Record& record, const base::Settings& given) {
  base::Settings settings = base::with_values(given, record.settings);
  if (!record.template_path.empty() && settings.source.chat_template == record.template_path)
    settings.chat_template_text = record.template_text;
  return settings;
}

void start(const std::string& service, const base::Settings& given,
           std::optional<Predecessor>& predecessor,
           const std::function<void(const Process&)>& serve) {
  const base::Instance instance(given.instance);
  if (given.source.model.empty() &&
      (service != "gateway" || !std::filesystem::exists(instance.steward_socket_path()))) {
    base::fail<base::UsageError>("no model is given{}",
                                 given.models.empty() ? "" : "; `models` is for `larder serve`");
  }
  instance.create_folder();
  if (!predecessor) withdraw_offers(instance);
  const Record record =
      predecessor ? read_offer(instance, predecessor->offer_id()) : read_record(instance);
  if (!predecessor) {
    become_chosen_program(record, service);
    instance.count_start(service);
  }
  const base::Settings settings =
      apply(predecessor ? record : take_own_record(instance, service).value_or(record), given);
  base::start_logging(service, settings.log_level);
  base::raise_descriptor_limit();
  base::Lifeline lifeline;
  SwapServer swaps(instance, service, std::chrono::seconds(settings.watchdog_s), lifeline,
                   {.settings = base::values_of(settings),
                    .template_path = record.template_path,
                    .template_text = record.template_text});
  serve({service, settings, instance, record, lifeline, predecessor, swaps});
  swaps.await_outcome();
}

}  // namespace

int run_service(const std::string& service, int argc, char** argv,
                const std::function<void(const Process&)>& serve) {
  std::optional<Predecessor> predecessor = Predecessor::find();
  const auto report = [&](const std::exception& error, int status) {
    base::log_line(base::LogLevel::kError, error.what());
    if (predecessor) predecessor->report_failure(error.what());
    return status;
  };
  try {
    ::prctl(PR_SET_NAME, program_invocation_short_name);  // after start_afresh(), it is "exe"
    base::start_logging(service, base::LogLevel::kInfo);
    std::signal(SIGPIPE, SIG_IGN);
    const std::optional<base::Settings> settings = base::parse_settings(
        {program_invocation_short_name,
         "One of Larder's services, which `larder serve` and `larder worker` start"},
        base::Arguments(argv, argc).subspan(1));
    if (settings) start(service, *settings, predecessor, serve);
    return 0;
  } catch (const base::UsageError& error) {
    return report(error, 2);
  } catch (const std::exception& error) {
    return report(error, 1);
  }
}

}  // namespace larder::swap
