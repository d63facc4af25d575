// The progress of one long job, with its rate and the time left, on standard error. A terminal gets
// one line, which is redrawn and at last erased; a log gets a line now and then. A quick job shows
// nothing. One thread uses it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "shared/base/rate_meter.h"

namespace larder::cli {

class Progress {
 public:
  enum class Unit { kBytes, kTokens };

  Progress(std::string label, Unit unit);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase(); }

  // `seconds_left` is for a job that knows better than its rate so far would tell.
  void show(std::uint64_t done, std::uint64_t total, std::optional<double> seconds_left = {});
  void erase();

 private:
  std::string label_;
  Unit unit_;
  bool terminal_;
  bool drawn_ = false;
  base::RateMeter meter_;
  std::chrono::milliseconds interval_;
  std::chrono::steady_clock::time_point last_shown_ = std::chrono::steady_clock::now();
};

// " 25% LABEL (1.0 GiB of 4.0 GiB, 50.0 MiB/s, 1 min 1 s left)". With `columns`, it is no wider:
// the label gives way to the figures, and spare room goes to a bar.
std::string progress_line(std::string label, Progress::Unit unit, std::uint64_t done,
                          std::uint64_t total, std::optional<double> rate,
                          std::optional<std::size_t> columns,
                          std::optional<double> seconds_left = {});

}  // namespace larder::cli
