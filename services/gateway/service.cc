#include "services/gateway/service.h"

#include <malloc.h>

#include <future>

#include "services/gateway/address.h"
#include "services/gateway/gateway.h"
#include "services/gateway/generation/model_summary.h"
#include "services/gateway/handover.h"
#include "services/gateway/stewarded_models.h"
#include "shared/base/file_lock.h"
#include "shared/base/log.h"
#include "shared/base/version.h"
#include "shared/checkpoint/holder.h"
#include "shared/families/model.h"
#include "shared/media/intake.h"

namespace larder::gateway {
namespace {

constexpr std::chrono::milliseconds kLinkPoll{2};

// Being the instance's gateway, until a successor is: it holds the lock, accepts connections and
// takes requests to swap.
class Office {
 public:
  Office(const swap::Process& process, http::Loop& loop, const base::Listener& listener,
         Gateway& gateway)
      : process_(process),
        loop_(loop),
        listener_(listener),
        address_(listener, process.settings.server, process.record.directory),
        gateway_(gateway),
        handover_(loop, gateway),
        timer_(loop) {
    gateway.server().use_transport(address_.transports());
    if (!process.predecessor) {
      if (!process.is_restart()) address_.warn_if_keys_are_exposed();
      take(publish_address());
      return;
    }
    process.predecessor->wait_for_turn();
    await_services();
  }

  bool is_over() const { return handover_.is_over(); }

 private:
  // For `larder status`, which believes the address only while the lock is held.
  base::FileLock publish_address() const {
    const base::Instance& instance = process_.instance;
    base::FileLock lock = base::FileLock::wait_for(instance.lock_path("gateway"));
    address_.publish(instance);
    return lock;
  }

  // Or its first requests would be refused.
  void await_services() {
    if (!gateway_.has_heard_from_services())
      return timer_.set(kLinkPoll, [this] { await_services(); });
    swap::Predecessor& predecessor = process_.predecessor.value();
    predecessor.report_serving();
    handover_.inherit(predecessor.take_channel(), [this](base::FileLock lock) {
      address_.publish(process_.instance);
      take(std::move(lock));
    });
  }

  void take(base::FileLock lock) {
    gateway_.server().open();
    hold(std::move(lock));
    tend();
  }

  void hold(base::FileLock lock) {
    lock_ = std::move(lock);
    process_.swaps.listen(listener_.socket.get(), [this](base::LocalSocket successor) {
      std::promise<void> done;
      loop_.post([&] {
        timer_.cancel();
        handover_.bequeath(std::move(successor), std::exchange(lock_, std::nullopt).value());
        done.set_value();
      });
      done.get_future().wait();
    });
  }

  // The supervisor may have had to make the instance's folder anew.
  void tend() try {
    timer_.set(base::Lifeline::kTick, [this] { tend(); });
    if (!lock_.value().is_at(process_.instance.lock_path("gateway")) &&
        std::filesystem::exists(process_.instance.holder_socket_path()))
      hold(publish_address());
  } catch (const std::exception& error) {
    base::log_debug("{}", error.what());
  }

  const swap::Process& process_;
  http::Loop& loop_;
  const base::Listener& listener_;
  Address address_;
  Gateway& gateway_;
  Handover handover_;
  std::optional<base::FileLock> lock_;
  http::Timer timer_;
};

// Ticks the lifeline. After SIGTERM it ends the process, once a balancer has had time to notice and
// no request is open, or when the time is up. After a swap, it ends it once all is passed on.
class Keeper {
 public:
  Keeper(http::Loop& loop, Gateway& gateway, const Office& office, base::Lifeline& lifeline,
         std::chrono::seconds drain)
      : gateway_(gateway), office_(office), lifeline_(lifeline), drain_(drain), timer_(loop) {
    if (drain.count() > 0) lifeline.defer_stop();
    tick();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kTimeToNotice{3};

  void tick() {
    lifeline_.tick();
    timer_.set(base::Lifeline::kTick, [this] { tick(); });
    if (office_.is_over()) std::_Exit(EXIT_SUCCESS);
    if (!lifeline_.stopping()) return;
    if (!stopping_since_) {
      base::log_info("draining, for up to {} s", drain_.count());
      stopping_since_ = Clock::now();
      gateway_.start_draining();
      base::notify(fmt::format("EXTEND_TIMEOUT_USEC={}000000", (drain_ + kTimeToNotice).count()));
    }
    const Clock::duration passed = Clock::now() - *stopping_since_;
    // As SIGTERM does without `drain`.
    if (passed >= drain_ || (passed >= kTimeToNotice && gateway_.is_idle()))
      std::_Exit(EXIT_SUCCESS);
  }

  Gateway& gateway_;
  const Office& office_;
  base::Lifeline& lifeline_;
  std::chrono::seconds drain_;
  http::Timer timer_;
  std::optional<Clock::time_point> stopping_since_;
};

Limits limits_of(const base::Settings& settings, const Models& models) {
  Limits limits{.requests = settings.parallel + settings.queue};
  if (!roster::takes_media(models.roster(), models.has_steward() && settings.models.empty()))
    return limits;
  const larder::media::Intake intake(settings.memory, base::inspect_host());
  limits.http.body_bytes += intake.body_bytes;
  limits.http.media_pool_bytes = intake.pool_bytes;
  return limits;
}

std::shared_ptr<Frontend> load_frontend(http::Loop& loop, const base::Settings& settings) {
  generation::Model model =
      generation::load_model(base::Instance(settings.instance), settings.source, settings.load,
                             settings.alias, settings.defaults, settings.chat_template_text);
  ::malloc_trim(0);  // reading a vocabulary takes several times what keeping it does
  base::log_info("{}", generation::describe_template(model));
  base::log_info("{}", generation::describe_input(model));
  base::log_info("{}", generation::describe_sampling(model));
  const std::size_t decoder_bytes =
      model.senses.takes_any()
          ? larder::media::Intake(settings.memory, base::inspect_host()).decoder_bytes
          : 0;
  return std::make_shared<Frontend>(loop, std::move(model), decoder_bytes);
}

std::unique_ptr<Models> open_one(http::Loop& loop, const swap::Process& process) {
  const base::Settings& settings = process.settings;
  std::shared_ptr<Frontend> frontend = load_frontend(loop, settings);
  const generation::Model& model = frontend->model;
  const checkpoint::Checkpoint checkpoint =
      checkpoint::open_held(process.instance, settings.source);
  roster::Card card =
      roster::make_card(model.name, checkpoint, families::describe(checkpoint, settings.load));
  card.sees = model.senses.takes(chat::kImage);
  card.hears = model.senses.takes(chat::kSound);
  return one_model(std::move(card), std::make_shared<Served>(loop, process.instance,
                                                             std::move(frontend), LinkTimes()));
}

std::unique_ptr<Models> open_several(http::Loop& loop, const swap::Process& process) {
  const auto load = [&loop, shared = process.settings](const roster::Entry& entry) {
    const roster::Residence& residence = entry.residence.value();
    base::Settings settings = shared;
    settings.instance = residence.instance;
    settings.source.model = entry.card.path;
    settings.alias = entry.card.name;
    settings.load.mmproj = residence.mmproj;
    settings.memory = base::Size{residence.memory_bytes};
    return load_frontend(loop, settings);
  };
  return stewarded_models(loop, process.instance, load, {});
}

}  // namespace

void serve(const swap::Process& process) {
  const base::Settings& settings = process.settings;
  // Left to itself glibc raises this threshold, and then keeps the memory of large bodies.
  ::mallopt(M_MMAP_THRESHOLD, 256 * base::kKiB);
  const base::Listener listener =
      base::inherit_or_listen_on(settings.server.host, settings.server.port);
  base::log_info("Larder {}", base::version());
  http::Loop loop;
  std::unique_ptr<Models> models =
      (settings.source.model.empty() ? open_several : open_one)(loop, process);
  ::malloc_trim(0);
  const Limits limits = limits_of(settings, *models);
  Gateway gateway(loop, listener, process.instance, settings.server, std::move(models), limits);
  Office office(process, loop, listener, gateway);
  base::log_debug("listening on {} port {}", listener.address, listener.port);
  Keeper keeper(loop, gateway, office, process.lifeline, std::chrono::seconds(settings.drain_s));
  process.lifeline.report_ready();
  loop.run();
}

}  // namespace larder::gateway
