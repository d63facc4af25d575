#include "shared/base/instance.h"

#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "shared/base/error.h"
#include "shared/base/file_lock.h"

namespace larder::base {
namespace {

std::filesystem::path system_folder(const std::string& name) {
  return std::filesystem::path("/run/larder") / name;
}

// A name of dots alone is not a folder of its own there.
std::optional<struct stat> inspect_system_folder(const std::string& name) {
  struct stat status{};
  if (name == "." || name == ".." || ::lstat(system_folder(name).c_str(), &status) != 0) return {};
  return status;
}

}  // namespace

Instance::Instance(std::string name) : name_(std::move(name)) {
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  folder_ = runtime != nullptr && *runtime == '/' ? runtime : "/tmp";
  folder_ = (folder_ / fmt::format("larder-{}-{}", ::geteuid(), name_)).lexically_normal();
  const auto status = inspect_system_folder(name_);
  if (status && status->st_uid == ::geteuid()) folder_ = system_folder(name_);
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

bool Instance::is_system_service() const { return folder_ == system_folder(name_); }

std::filesystem::path Instance::lock_path(std::string_view service) const {
  return folder_ / fmt::format("{}.lock", service);
}

bool Instance::any_service_runs() const {
  return FileLock::is_held(lock_path("loader")) || FileLock::is_held(lock_path("compute")) ||
         FileLock::is_held(lock_path("gateway"));
}

// A service's file grows by a byte at each start.
void Instance::count_start(std::string_view service) const {
  std::ofstream(folder_ / fmt::format("{}.starts", service), std::ios::app) << '.';
}

std::uint64_t Instance::restarts(std::string_view service) const {
  std::error_code error;
  const auto starts =
      std::filesystem::file_size(folder_ / fmt::format("{}.starts", service), error);
  return error || starts == 0 ? 0 : starts - 1;
}

void Instance::forget_starts() const {
  for (const char* service : {"loader", "compute", "gateway"})
    std::filesystem::remove(folder_ / fmt::format("{}.starts", service));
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

std::string Instance::endpoint(std::string_view service) const {
  return fmt::format("ipc://{}/{}.sock", folder_.string(), service);
}

}  // namespace larder::base
