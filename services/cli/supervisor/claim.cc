#include "services/cli/supervisor/claim.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/file.h>

#include <chrono>
#include <thread>

#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "shared/base/error.h"
#include "shared/base/read_file.h"
#include "shared/store/segment.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLockFile = "supervisor.lock";
constexpr std::chrono::seconds kTimeToEnd{2};

base::FileLock take_lock(const base::Instance& instance) {
  std::optional<base::FileLock> lock;
  while (true) {
    instance.create_folder();
    try {
      lock = base::FileLock::try_take(instance.folder() / kLockFile);
      break;
    } catch (const base::Error&) {
      // Unless the last holder removed the folder just now.
      if (fs::exists(instance.folder())) throw;
    }
  }
  // A killed supervisor's services take a moment to end, and a loader's reads to drain.
  const auto end = std::chrono::steady_clock::now() + kTimeToEnd;
  while (lock && instance.any_service_runs() && std::chrono::steady_clock::now() < end) {
    pause_for(std::chrono::milliseconds(10));
  }
  if (!lock || instance.any_service_runs()) {
    base::fail("instance '{}' is already running; stop it, or name another with --instance",
               instance.name());
  }
  return std::move(*lock);
}

// systemd-tmpfiles ages nothing in a folder that is locked.
base::Descriptor lock_folder(const base::Instance& instance) {
  base::Descriptor folder(::open(instance.folder().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  ::flock(folder.get(), LOCK_SH | LOCK_NB);
  return folder;
}

}  // namespace

Claim::Claim(const base::Instance& instance)
    : instance_(instance), lock_(take_lock(instance)), folder_lock_(lock_folder(instance)) {
  store::forget_published_segments(instance_);
  fs::remove(instance_.record_path());
  fs::remove(instance_.swap_socket_path("worker"));  // by which a swap knows a worker's instance
  fs::remove(instance_.steward_socket_path());
  instance_.forget_starts();
}

bool Claim::stands() const { return lock_.is_at(instance_.folder() / kLockFile); }

void Claim::renew() {
  moved_.reset();
  moved_ = instance_.remake_folder();
  std::optional<base::FileLock> lock = base::FileLock::try_take(instance_.folder() / kLockFile);
  if (!lock) base::fail("another instance has taken the name '{}'", instance_.name());
  lock_ = std::move(*lock);
  folder_lock_ = lock_folder(instance_);
  for (const auto& [kind, segment] : segments_) segment.publish(instance_, kind);
}

void Claim::keep_segments() {
  for (const auto kind : store::kSegmentKinds) {
    auto segment = store::Segment::attach(instance_, kind);
    if (const auto kept = segments_.find(kind);
        segment && (kept == segments_.end() || kept->second.id() != segment->id()))
      segments_.insert_or_assign(kind, std::move(*segment)).first->second.publish(instance_, kind);
  }
}

Claim::~Claim() {
  try {
    if (!stands()) renew();
    if (frees_segments_) store::remove_segments(instance_);
    // The next loader will not see this lock, so the reads into a kept cache must drain now.
    const auto end = std::chrono::steady_clock::now() + kTimeToEnd;
    while (!frees_segments_ && base::FileLock::is_held(instance_.lock_path("loader")) &&
           std::chrono::steady_clock::now() < end) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    // The lock goes last, and alone: from then on the folder may be a successor's.
    for (const fs::directory_entry& entry : fs::directory_iterator(instance_.folder())) {
      if (entry.path().filename() != kLockFile) fs::remove_all(entry);
    }
    fs::remove(instance_.folder() / kLockFile);
    if (!instance_.is_system_service()) ::rmdir(instance_.folder().c_str());
  } catch (const std::exception& error) {
    print_note(error.what());
  }
}

void require_running(const base::Instance& instance) {
  if (!instance.any_service_runs()) {
    std::vector<std::string> others = base::Instance::find_running();
    std::erase_if(others, [&](const std::string& name) {  // `run` and `chat` have private ones
      return name == instance.name() || name.starts_with("private-");
    });
    if (others.empty())
      base::fail("instance '{}' is not running; start it with `larder serve MODEL`",
                 instance.name());
    base::fail(
        "instance '{}' is not running, but '{}' {}; add --instance {}, or start it with `larder "
        "serve MODEL`",
        instance.name(), fmt::join(others, "', '"), others.size() == 1 ? "is" : "are",
        others.size() == 1 ? others[0] : "NAME");
  }
  instance.create_folder();  // refuses one that another user has planted
}

bool has_steward(const base::Instance& instance) {
  return fs::exists(instance.steward_socket_path());
}

std::string find_gateway(const base::Instance& instance) {
  require_running(instance);
  // A dead gateway leaves its URL behind, and by now the port may be someone else's.
  if (!base::FileLock::is_held(instance.lock_path("gateway"))) {
    base::fail("the gateway of instance '{}' is down; see its log", instance.name());
  }
  return base::read_file(instance.url_path());
}

}  // namespace larder::cli
