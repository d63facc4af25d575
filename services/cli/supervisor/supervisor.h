// Runs an instance's services, and restarts one that dies or hangs. Destroying it stops them. It
// also makes the instance's folder again if that goes. It forks and blocks SIGCHLD, so the
// process's other threads must block that too, and leave the environment and stdio alone.
#pragma once

#include <chrono>
#include <list>
#include <optional>
#include <vector>

#include "services/cli/supervisor/child.h"
#include "services/cli/supervisor/claim.h"
#include "services/cli/supervisor/notify_socket.h"
#include "services/cli/supervisor/restart_policy.h"
#include "shared/base/instance.h"
#include "shared/base/settings.h"
#include "shared/swap/record.h"

namespace larder::cli {

// What the supervisor's process does for the services, between its steps.
class Duty {
 public:
  virtual ~Duty() = default;

  // Before the first service starts, and again after the folder has been made anew.
  virtual void listen(const base::Instance& instance) = 0;
  // One of these is readable when there is something to do.
  virtual std::vector<int> descriptors() const = 0;
  // In each step. It must not wait for a service.
  virtual void attend() = 0;
};

class Supervisor {
 public:
  // `claim`, `duty` and `listener` must outlive it. The last of `services` gets the listener,
  // unless that is -1. Their programs are the record's, or else those beside this one.
  Supervisor(Claim& claim, Duty& duty, const std::vector<std::string>& services,
             const base::Settings& settings, swap::Record record, int listener);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor();

  bool all_ready() const;
  bool gateway_ready() const { return services_.back().ready_since.has_value(); }

  // Waits for news, no longer than `timeout`, and acts on it. Throws Stopped; or an Error, if a
  // service fails before it was ever ready, or keeps dying.
  void step(std::chrono::milliseconds timeout);

  // Has the gateway finish its requests, and keeps the others going until it has ended.
  void drain();

 private:
  using Clock = std::chrono::steady_clock;

  struct Service {
    std::string name;
    Launch launch;
    std::optional<Child> child;
    std::optional<Clock::time_point> ready_since;  // of this process
    bool was_ever_ready = false;
    RestartPolicy restarts;
    Clock::time_point start_at;  // while there is no child
    Clock::duration silence{};
  };

  std::chrono::milliseconds start_services(std::chrono::milliseconds timeout);
  void take_notices();
  void take_stock();
  void remake_folder();
  static void handle_death(Service& service, const std::string& ending);

  Claim& claim_;
  Duty& duty_;
  base::Descriptor fence_;  // the loader's lock file
  swap::Record record_;     // as it last was, for when the folder goes
  std::chrono::seconds watchdog_;
  bool gateway_goes_first_;
  bool is_draining_ = false;
  Clock::time_point last_step_ = Clock::now();
  NotifySocket notifications_;
  base::Descriptor deaths_;      // a signalfd for SIGCHLD
  std::list<Service> services_;  // the last has the listener, and is the first to be stopped
};

}  // namespace larder::cli
