#include <malloc.h>

#include <fstream>

#include "services/gateway/gateway.h"
#include "services/gateway/generation/model_summary.h"
#include "shared/base/file_lock.h"
#include "shared/base/instance.h"
#include "shared/base/log.h"
#include "shared/base/service.h"
#include "shared/base/version.h"

namespace larder::gateway {
namespace {

// For `larder status`, which believes the address only while the lock is held.
base::FileLock publish_address(const base::Instance& instance, const base::Listener& listener) {
  base::FileLock lock = base::FileLock::wait_for(instance.lock_path("gateway"));
  if (!(std::ofstream(instance.url_path()) << listener.url() << std::flush)) {
    base::fail_errno("cannot write {} (XDG_RUNTIME_DIR moves it)", instance.url_path().string());
  }
  return lock;
}

// Publishes it again if the supervisor has had to make the instance's folder anew.
class Address {
 public:
  Address(http::Loop& loop, const base::Instance& instance, const base::Listener& listener)
      : instance_(instance),
        listener_(listener),
        lock_(publish_address(instance, listener)),
        timer_(loop) {
    tend();
  }

 private:
  void tend() try {
    timer_.set(base::Lifeline::kTick, [this] { tend(); });
    if (!lock_.is_at(instance_.lock_path("gateway")) &&
        std::filesystem::exists(instance_.holder_socket_path()))
      lock_ = publish_address(instance_, listener_);
  } catch (const std::exception& error) {
    base::log_debug("{}", error.what());
  }

  const base::Instance& instance_;
  const base::Listener& listener_;
  base::FileLock lock_;
  http::Timer timer_;
};

// Ticks the lifeline. After SIGTERM it ends the process, once a balancer has had time to notice and
// no request is open, or when the time is up.
class Keeper {
 public:
  Keeper(http::Loop& loop, Gateway& gateway, base::Lifeline& lifeline, std::chrono::seconds drain)
      : gateway_(gateway), lifeline_(lifeline), drain_(drain), timer_(loop) {
    if (drain.count() > 0) lifeline.defer_stop();
    tick();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kTimeToNotice{3};

  void tick() {
    lifeline_.tick();
    timer_.set(base::Lifeline::kTick, [this] { tick(); });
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
  base::Lifeline& lifeline_;
  std::chrono::seconds drain_;
  http::Timer timer_;
  std::optional<Clock::time_point> stopping_since_;
};

void serve(const base::Settings& settings, base::Lifeline& lifeline) {
  // Left to itself glibc raises this threshold, and then keeps the memory of large bodies.
  ::mallopt(M_MMAP_THRESHOLD, 256 * base::kKiB);
  const base::Listener listener =
      base::inherit_or_listen_on(settings.server.host, settings.server.port);
  base::log_info("Larder {}", base::version());
  const base::Instance instance(settings.instance);
  generation::Model model =
      generation::load_model(instance, settings.source, settings.alias, settings.defaults);
  base::log_info("{}", generation::describe_template(model));
  base::log_info("{}", generation::describe_sampling(model));
  http::Loop loop;
  Gateway gateway(loop, listener, instance, settings.server, std::move(model),
                  {.requests = settings.parallel + settings.queue});
  instance.create_folder();
  instance.count_start("gateway");
  Address address(loop, instance, listener);
  ::malloc_trim(0);  // reading a vocabulary takes several times what keeping it does
  base::log_debug("listening on {} port {}", listener.address, listener.port);
  Keeper keeper(loop, gateway, lifeline, std::chrono::seconds(settings.drain_s));
  lifeline.report_ready();
  loop.run();
}

}  // namespace
}  // namespace larder::gateway

int main(int argc, char** argv) {
  return larder::base::run_service("gateway", argc, argv, larder::gateway::serve);
}
