// The owner-only folder that holds an instance's sockets and lock files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/base/file_lock.h"

namespace larder::base {

class Instance {
 public:
  // The folder is the one that systemd has made for this user, if there is one. Changes nothing.
  explicit Instance(std::string name);

  // With several models, each one's loader and compute are an instance within the gateway's. Its
  // name is that one's, kPartMark and a number.
  static constexpr char kPartMark = '@';
  Instance part(std::uint64_t number) const;
  bool is_part() const { return name_.find(kPartMark) != std::string::npos; }
  Instance whole() const { return Instance(name_.substr(0, name_.find(kPartMark))); }

  // As the constructor, but root first becomes the user as whom systemd runs the instance, if it
  // does.
  static Instance as_owner(std::string name);

  // The user as whom systemd runs it, if it does.
  static std::optional<std::uint32_t> system_owner(const std::string& name);

  // The names of those that this user could reach, sorted.
  static std::vector<std::string> find_running();

  const std::string& name() const { return name_; }
  const std::filesystem::path& folder() const { return folder_; }

  bool is_system_service() const;

  // Makes the folder if it is missing. Throws if it is another user's, or open to others.
  void create_folder() const;

  // After the folder has gone, as at a logout. If the place for it cannot be made again, it moves
  // to /tmp, where every Instance of this name finds it for as long as the result is held.
  std::optional<FileLock> remake_folder();

  // "loader", "compute" or "gateway" holds it while it serves.
  std::filesystem::path lock_path(std::string_view service) const;
  bool any_service_runs() const;

  // The counts are for people, so a failure to keep them is no error.
  // A process that takes over in a swap counts that, and no start.
  void count_start(std::string_view service) const;
  void count_swap() const;
  std::uint64_t restarts(std::string_view service) const;
  std::uint64_t swaps() const;
  void forget_starts() const;

  std::filesystem::path url_path() const { return folder_ / "gateway.url"; }
  std::filesystem::path holder_socket_path() const { return folder_ / "holder.sock"; }
  std::filesystem::path steward_socket_path() const { return folder_ / "steward.sock"; }
  std::filesystem::path swap_socket_path(std::string_view service) const;
  std::filesystem::path record_path() const { return folder_ / "record"; }  // see swap::Record

  // The ZeroMQ address of "loader" or "compute".
  std::string endpoint(std::string_view service) const;

 private:
  std::string name_;
  std::filesystem::path folder_;
};

}  // namespace larder::base
