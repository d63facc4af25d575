#include "services/cli/supervisor/supervisor.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/signalfd.h>

#include <algorithm>

#include "services/cli/terminal/stop_signals.h"
#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/base/settings_flags.h"
#include "shared/base/settings_table.h"

namespace larder::cli {
namespace {

using std::chrono::milliseconds;

constexpr std::chrono::seconds kTimeToSave{30};

// No more silence than twice this is counted in one step, so that a machine or a container that was
// frozen is not taken for three hung services.
constexpr milliseconds kWatchEvery{250};

// For whoever removes the folder to finish.
constexpr milliseconds kTimeToRemove{100};

base::Descriptor watch_deaths() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  base::Descriptor deaths(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!deaths) base::fail_errno("cannot watch the services");
  return deaths;
}

base::Descriptor open_fence(const base::Instance& instance) {
  const std::filesystem::path path = instance.lock_path("loader");
  base::Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file) base::fail_errno("cannot open {}", path.string());
  return file;
}

}  // namespace

Supervisor::Supervisor(Claim& claim, Duty& duty, const std::vector<std::string>& services,
                       const base::Settings& settings, swap::Record record, int listener)
    : claim_(claim),
      duty_(duty),
      fence_(open_fence(claim.instance())),
      record_(std::move(record)),
      watchdog_(settings.watchdog_s),
      gateway_goes_first_(services.back() == "gateway"),
      notifications_(claim.instance()),
      deaths_(watch_deaths()) {
  for (const std::string& name : services) {
    record_.programs.try_emplace(name, sibling_program("larder-" + name));
    services_.emplace_back().name = name;
    Launch& launch = services_.back().launch;
    launch = {.program = record_.programs[name],
              .arguments = base::settings_arguments(settings),
              .variables = {{"WATCHDOG_USEC", fmt::format("{}000000", settings.watchdog_s)}}};
    // Compute records whose the saved conversations are.
    if (name == "gateway" || (name == "compute" && !settings.state_dir.empty()))
      launch.variables.emplace_back(base::kApiKeyVariable,
                                    base::find_setting("api-key").print(settings));
    if (!settings.state_dir.empty()) launch.grace = kTimeToSave;
  }
  services_.back().launch.listener = listener;
  swap::write_record(claim.instance(), record_);
  duty_.listen(claim.instance());
}

Supervisor::~Supervisor() {
  while (!services_.empty()) services_.pop_back();
}

void Supervisor::drain() {
  std::optional<Child>& gateway = services_.back().child;
  is_draining_ = true;
  if (gateway) gateway->terminate();
  while (gateway) step(kForever);
  services_.pop_back();
}

bool Supervisor::all_ready() const {
  return std::ranges::all_of(
      services_, [](const Service& service) { return service.ready_since.has_value(); });
}

// Returns `timeout`, or the time until the next start if that is less.
milliseconds Supervisor::start_services(milliseconds timeout) {
  for (Service& service : services_) {
    // The gateway goes first, so that a bad tokenizer is refused before anything is allocated.
    const Service& gateway = services_.back();
    if (service.child || (gateway_goes_first_ && &service != &gateway && !gateway.was_ever_ready))
      continue;
    const auto delay = std::chrono::ceil<milliseconds>(service.start_at - Clock::now());
    if (delay <= milliseconds(0)) {
      Launch launch = service.launch;
      // The first one's folder may have been deleted since an upgrade.
      if (std::error_code none; !std::filesystem::exists(launch.program, none))
        launch.program = record_.programs[service.name];
      launch.variables.emplace_back("NOTIFY_SOCKET", notifications_.path());
      service.child.emplace(launch);
      service.silence = {};
    } else {
      timeout = std::min(timeout, delay);
    }
  }
  return timeout;
}

// The loader and compute know each other by locks that have gone, so both start again, with the
// cache and the open answers. The gateway keeps its connections, unless the folder has moved.
void Supervisor::remake_folder() {
  const base::Instance& instance = claim_.instance();
  const std::filesystem::path lost = instance.folder();
  const auto stop = [](Service& service) {
    if (service.child) service.child->kill();
    service.child.reset();
    service.ready_since.reset();
  };
  for (auto service = services_.rbegin(); service != services_.rend(); ++service) {
    if (service->name != "gateway") stop(*service);
  }
  while (::flock(fence_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    pause_for(milliseconds(10));  // until the loader's reads have drained
  pause_for(kTimeToRemove);
  claim_.renew();
  base::log_warning("{} was removed; going on in {}", lost.string(), instance.folder().string());
  if (instance.folder() != lost) std::ranges::for_each(services_, stop);
  fence_ = open_fence(instance);
  notifications_ = NotifySocket(instance);
  swap::write_record(instance, record_);
  duty_.listen(instance);
}

// After a swap or a restart, which may have changed the record or replaced a segment.
void Supervisor::take_stock() try {
  if (!std::ranges::all_of(services_, &Service::was_ever_ready)) return;
  if (swap::Record record = swap::read_record(claim_.instance()); !record.programs.empty())
    record_ = std::move(record);
  claim_.keep_segments();
} catch (const std::exception& error) {
  base::log_warning("{}", error.what());
}

void Supervisor::step(milliseconds timeout) {
  if (!claim_.stands()) remake_folder();
  timeout = start_services(timeout == kForever ? kWatchEvery : std::min(timeout, kWatchEvery));
  std::vector<int> watched = duty_.descriptors();
  watched.insert(watched.end(), {notifications_.descriptor(), deaths_.get()});
  wait_readable(watched, timeout);
  if (!claim_.stands()) return;  // a service that died of it is not to blame
  const Clock::time_point now = Clock::now();
  const auto passed =
      std::min<Clock::duration>(now - std::exchange(last_step_, now), 2 * kWatchEvery);

  // Deaths at the same moment give one signal, so every child is looked at. That comes before the
  // notices, since one that has handed over says so before it ends.
  signalfd_siginfo signal{};
  std::ignore = ::read(deaths_.get(), &signal, sizeof signal);
  duty_.attend();
  for (Service& service : services_) {
    if (service.child) service.child->reap();
    service.silence += passed;
  }
  take_notices();
  for (Service& service : services_) {
    if (!service.child) continue;
    if (is_draining_ && &service == &services_.back()) {
      // An earlier gateway may still be finishing its streams, within the same `drain`.
      if (service.child->ending() ? service.child->reap() : service.silence <= watchdog_) continue;
      service.child->kill();
      service.child.reset();
    } else if (const auto ending = service.child->ending()) {
      handle_death(service, *ending);
    } else if (service.silence > watchdog_) {
      service.child->kill();
      handle_death(service,
                   fmt::format("made no progress for {} s, and was killed", watchdog_.count()));
    }
  }
}

void Supervisor::take_notices() {
  constexpr std::string_view kMainPid = "MAINPID=";
  for (const Notice& notice : notifications_.take()) {
    for (Service& service : services_) {
      if (!service.child || service.child->pid() != notice.sender) continue;
      service.silence = {};
      if (notice.line == "READY=1") {
        service.ready_since = Clock::now();
        service.was_ever_ready = true;
        take_stock();
      } else if (notice.line.starts_with(kMainPid)) {
        service.child->follow(std::stoi(notice.line.substr(kMainPid.size())));
        take_stock();
      }
    }
  }
}

void Supervisor::handle_death(Service& service, const std::string& ending) {
  const std::string name = service.launch.program.filename();
  if (!service.was_ever_ready) base::fail("{} {} while starting", name, ending);
  const Clock::time_point now = Clock::now();
  std::optional<milliseconds> ready_for;
  if (service.ready_since) ready_for = std::chrono::floor<milliseconds>(now - *service.ready_since);
  const std::optional<milliseconds> delay = service.restarts.delay_after_death(ready_for);
  if (!delay) {
    base::fail("{} {}; giving up after {} failed starts in a row", name, ending,
               RestartPolicy::kMaxFailedStarts);
  }
  base::log_warning("{} {}; restarting it", name, ending);
  service.start_at = now + *delay;
  service.ready_since.reset();
  service.child.reset();
}

}  // namespace larder::cli
