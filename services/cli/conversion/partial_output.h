// A file that is written in order under another name, and takes its own only when it is whole. A
// note beside it says how much is safely on the disk, and for which job, so that a later run goes
// on there.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string_view>

#include "shared/base/file_lock.h"

namespace larder::cli {

class PartialOutput {
 public:
  // `job` is a hash of all that decides the bytes. Throws if the file exists, another process is
  // writing it, or the rest would not fit.
  PartialOutput(std::filesystem::path path, std::uint64_t job, std::uint64_t total_bytes);

  // Throws if the file exists, or its folder cannot be written.
  static void check_name(const std::filesystem::path& path);

  // It is always the end of some append().
  std::uint64_t size() const { return size_; }

  void append(std::string_view bytes);
  void save_progress();
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  std::filesystem::path path_;
  std::filesystem::path partial_;
  std::filesystem::path note_;
  std::uint64_t job_;
  base::FileLock lock_;
  base::Descriptor file_;
  std::uint64_t size_ = 0;
  std::uint64_t saved_ = 0;
  Clock::time_point next_save_;
};

}  // namespace larder::cli
