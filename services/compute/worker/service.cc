#include "services/compute/worker/service.h"

#include <malloc.h>

#include "services/compute/runtime/start_cpu.h"
#include "services/compute/worker/job_runner.h"
#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/checkpoint/holder.h"
#include "shared/store/share_identity.h"

namespace larder::compute {
namespace {

wire::Welcome welcome(const wire::Join& join, const base::Share& share, std::uint64_t identity,
                      const store::Client& store) {
  const store::WeightSegment& weights = store.weights();
  wire::Welcome welcome{join.serial,
                        kernels::kNumericsVersion,
                        identity,
                        share.first,
                        share.last,
                        share.parts,
                        store.grant().prefill_chunk,
                        weights.experts().size()};
  for (store::ExpertId id = 0; id < welcome.experts; ++id)
    welcome.experts_resident += weights.resident(id) ? 1 : 0;
  return welcome;
}

wire::Results answer(const wire::Job& job, std::uint64_t identity, JobRunner& runner) try {
  if (job.identity != identity) base::fail("it now has another share, checkpoint or release");
  return {.serial = job.serial, .outputs = runner.run(job)};
} catch (const base::Error& error) {
  base::log_warning("a job has failed: {}", error.what());
  return {.serial = job.serial, .error = error.what()};
}

}  // namespace

void serve_share(const base::Settings& settings, base::Lifeline& lifeline) {
  if (!settings.load.share)
    base::fail<base::UsageError>("a worker needs the setting `share`, such as 1/2");
  const base::Share share = *settings.load.share;
  const base::Listener listener =
      base::inherit_or_listen_on(settings.server.host, settings.server.port);
  const std::optional<wire::Key> key = wire::key_for(listener.address, settings.workers.key_file);
  const base::Instance instance(settings.instance);
  instance.create_folder();
  const families::Model model =
      families::describe(checkpoint::open_held(instance, settings.source), settings.load);
  Cpu cpu = start_cpu(settings.isa, settings.threads, lifeline);
  store::Client store(instance, model);
  const auto lock = base::FileLock::wait_for(instance.lock_path("compute"));
  JobRunner runner(model, cpu, store, [&lifeline] { lifeline.tick(); });
  wire::Server server(listener, key, runner.most_job_bytes());
  const std::uint64_t identity = store::share_identity(model, store.weights(), share);
  ::malloc_trim(0);
  base::log_info("the share {}, with {} kernels on {} threads", base::print_share(share),
                 cpu.kernels.name, cpu.threads.size());
  lifeline.report_ready();
  while (true) {
    lifeline.tick();
    const std::optional<wire::Received> received = server.try_receive();
    if (!received) {
      server.wait(base::Lifeline::kTick);
    } else if (const auto* join = std::get_if<wire::Join>(&received->message)) {
      server.send(received->peer, welcome(*join, share, identity, store));
    } else if (const auto* job = std::get_if<wire::Job>(&received->message)) {
      server.send(received->peer, answer(*job, identity, runner));
    }
  }
}

}  // namespace larder::compute
