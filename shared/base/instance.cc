#include "shared/base/instance.h"

#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <set>

#include "shared/base/error.h"
#include "shared/base/file_lock.h"

namespace larder::base {
namespace {

constexpr const char* kSparePlace = "/tmp";
constexpr const char* kSystemPlace = "/run/larder";
constexpr const char* kMovedLock = "moved.lock";

std::filesystem::path system_folder(const std::string& name) {
  return std::filesystem::path(kSystemPlace) / name;
}

// A name of dots alone is not a folder of its own there.
std::optional<struct stat> inspect_system_folder(const std::string& name) {
  struct stat status{};
  if (name == "." || name == ".." || ::lstat(system_folder(name).c_str(), &status) != 0) return {};
  return status;
}

std::filesystem::path runtime_folder() {
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  return runtime != nullptr && *runtime == '/' ? runtime : kSparePlace;
}

std::string folder_name(const std::string& name) {
  return fmt::format("larder-{}-{}", ::geteuid(), name);
}

std::filesystem::path spare_folder(const std::string& name) {
  return std::filesystem::path(kSparePlace) / folder_name(name);
}

bool has_moved(const std::string& name) {
  struct stat status{};
  return ::lstat(spare_folder(name).c_str(), &status) == 0 && status.st_uid == ::geteuid() &&
         FileLock::is_held(spare_folder(name) / kMovedLock);
}

// A service's file grows by one of these bytes each time.
constexpr char kStartMark = '.';
constexpr char kSwapMark = 's';

std::filesystem::path starts_path(const Instance& instance, std::string_view service) {
  return instance.folder() / fmt::format("{}.starts", service);
}

std::uint64_t count_marks(const std::filesystem::path& path, char mark) {
  std::ifstream file(path);
  return std::count(std::istream_iterator<char>(file), {}, mark);
}

}  // namespace

Instance::Instance(std::string name)
    : name_(std::move(name)),
      folder_(has_moved(name_) ? spare_folder(name_)
                               : (runtime_folder() / folder_name(name_)).lexically_normal()) {
  const auto status = inspect_system_folder(name_);
  if (status && status->st_uid == ::geteuid()) folder_ = system_folder(name_);
  if (is_part() && !has_moved(name_))
    folder_ = whole().folder() / name_.substr(name_.find(kPartMark) + 1);
}

Instance Instance::part(std::uint64_t number) const {
  return Instance(fmt::format("{}{}{}", name_, kPartMark, number));
}

Instance Instance::as_owner(std::string name) {
  const auto status = inspect_system_folder(name);
  if (status && status->st_uid != ::geteuid() && !Instance(name).any_service_runs()) {
    if (::geteuid() != 0) fail("instance '{}' is a system service; use sudo", name);
    if (::setgroups(0, nullptr) != 0 || ::setgid(status->st_gid) != 0 ||
        ::setuid(status->st_uid) != 0) {
      fail_errno("cannot become user {}, who owns instance '{}'", status->st_uid, name);
    }
  }
  return Instance(std::move(name));
}

std::optional<std::uint32_t> Instance::system_owner(const std::string& name) {
  const auto status = inspect_system_folder(name);
  return status ? std::optional(status->st_uid) : std::nullopt;
}

std::vector<std::string> Instance::find_running() {
  namespace fs = std::filesystem;
  std::set<std::string> names;
  const auto add = [&](const fs::path& place, const std::string& prefix) {
    std::error_code error;
    for (fs::directory_iterator entry(place, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      const std::string file = entry->path().filename();
      if (!file.starts_with(prefix)) continue;
      const Instance instance(file.substr(prefix.size()));
      if (instance.is_part()) continue;
      // Another user's system service cannot be looked into, and has its folder only while it runs.
      if (place == kSystemPlace ||
          (::access(instance.folder().c_str(), X_OK) == 0 && instance.any_service_runs()))
        names.insert(instance.name());
    }
  };
  add(runtime_folder(), folder_name(""));
  add(kSparePlace, folder_name(""));
  add(kSystemPlace, "");
  return {names.begin(), names.end()};
}

bool Instance::is_system_service() const { return folder_ == system_folder(name_); }

std::filesystem::path Instance::lock_path(std::string_view service) const {
  return folder_ / fmt::format("{}.lock", service);
}

std::filesystem::path Instance::swap_socket_path(std::string_view service) const {
  return folder_ / fmt::format("{}.swap", service);
}

bool Instance::any_service_runs() const {
  return FileLock::is_held(lock_path("loader")) || FileLock::is_held(lock_path("compute")) ||
         FileLock::is_held(lock_path("gateway"));
}

void Instance::count_start(std::string_view service) const {
  std::ofstream(starts_path(*this, service), std::ios::app) << kStartMark;
}

void Instance::count_swap() const {
  std::ofstream(starts_path(*this, "compute"), std::ios::app) << kSwapMark;
}

std::uint64_t Instance::restarts(std::string_view service) const {
  return std::max<std::uint64_t>(count_marks(starts_path(*this, service), kStartMark), 1) - 1;
}

std::uint64_t Instance::swaps() const {
  return count_marks(starts_path(*this, "compute"), kSwapMark);
}

void Instance::forget_starts() const {
  for (const char* service : {"loader", "compute", "gateway", "worker"})
    std::filesystem::remove(starts_path(*this, service));
}

void Instance::create_folder() const {
  if (::mkdir(folder_.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    fail_errno("cannot create {}", folder_.string());
  }
  struct stat status{};
  if (::lstat(folder_.c_str(), &status) != 0) fail_errno("cannot inspect {}", folder_.string());
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    fail("{} must be a folder that only this user can open; remove it", folder_.string());
  }
}

std::optional<FileLock> Instance::remake_folder() {
  const std::filesystem::path place = folder_.parent_path();
  if (is_part()) ::mkdir(place.parent_path().c_str(), S_IRWXU);
  ::mkdir(place.c_str(), S_IRWXU);
  if (::access(place.c_str(), W_OK | X_OK) != 0) folder_ = spare_folder(name_);
  create_folder();
  if (folder_ != spare_folder(name_)) return std::nullopt;
  return FileLock::try_take(folder_ / kMovedLock);
}

std::string Instance::endpoint(std::string_view service) const {
  return fmt::format("ipc://{}/{}.sock", folder_.string(), service);
}

}  // namespace larder::base
