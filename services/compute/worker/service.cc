#include "services/compute/worker/service.h"

#include <set>

#include "services/compute/runtime/start_cpu.h"
#include "services/compute/runtime/tenure.h"
#include "services/compute/worker/job_runner.h"
#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/checkpoint/holder.h"
#include "shared/store/share_identity.h"

namespace larder::compute {
namespace {

wire::Welcome welcome(const wire::Join& join, const base::Share& share, std::uint64_t identity,
                      const store::Client& store) {
  const store::WeightStore& weights = store.weights();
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
  if (const store::Damage& damage = weights.facts().damage; damage.count > 0) {
    welcome.damage_found_s = std::time(nullptr) - damage.found_at_s;
    welcome.suspect_s = std::time(nullptr) - damage.suspect_since_s;
  }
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

void serve_share(const swap::Process& process) {
  const base::Settings& settings = process.settings;
  const base::Instance& instance = process.instance;
  base::Lifeline& lifeline = process.lifeline;
  if (!settings.load.share)
    base::fail<base::UsageError>("a worker needs the setting `share`, such as 1/2");
  const base::Share share = *settings.load.share;
  const base::Listener listener =
      base::inherit_or_listen_on(settings.server.host, settings.server.port);
  const std::optional<wire::Key> key = wire::key_for(listener.address, settings.workers.key_file);
  const families::Model model =
      families::describe(checkpoint::open_held(instance, settings.source), settings.load);
  Cpu cpu = start_cpu(settings.isa, settings.threads, lifeline);
  Tenure tenure(instance, model, settings.budget(),
                {process.predecessor ? &*process.predecessor : nullptr,
                 process.record.replaced.contains("loader"), process.is_restart()});
  store::Client& store = tenure.store;
  JobRunner runner(model, cpu, store, [&lifeline] { lifeline.tick(); });
  wire::Server server(listener, key, runner.most_job_bytes());
  const std::uint64_t identity = store::share_identity(model, store.weights(), share);
  base::log_info("the share {}, with {} kernels on {} threads", base::print_share(share),
                 cpu.kernels.name, cpu.threads.size());
  process.swaps.listen(listener.socket.get());
  lifeline.report_ready();
  if (process.predecessor) process.predecessor->report_serving();
  std::set<wire::Peer> users;
  while (store.why_outdated() == nullptr) {
    lifeline.tick();
    if (process.swaps.is_turn() && process.swaps.hand_over()) {
      server.close();
      tenure.lock.unlock();
      return process.swaps.await_outcome();  // with the listening socket still open
    }
    const std::optional<wire::Received> received = server.try_receive();
    if (!received) {
      server.wait(base::Lifeline::kTick, process.swaps.descriptor());
    } else if (const auto* join = std::get_if<wire::Join>(&received->message)) {
      if (users.size() >= base::kMaxWorkers) users.clear();  // those that live join each second
      users.insert(received->peer);
      server.send(received->peer, welcome(*join, share, identity, store));
    } else if (const auto* job = std::get_if<wire::Job>(&received->message)) {
      const wire::Results results = answer(*job, identity, runner);
      const bool is_sound = store.vouch([&lifeline] {
        lifeline.tick();
        return true;
      });
      if (is_sound) server.send(received->peer, results);
    }
  }
  base::log_warning("starting again, as {}", store.why_outdated());
  for (const wire::Peer& user : users) server.send(user, welcome({}, share, identity, store));
  server.close();
}

}  // namespace larder::compute
