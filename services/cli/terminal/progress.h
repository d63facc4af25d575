// The progress of one long job, on standard error. A terminal gets one line, which is redrawn and
// at last erased; a log gets a line now and then. A quick job shows nothing. One thread uses it.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace larder::cli {

class Progress {
 public:
  enum class Unit { kBytes, kTokens };

  Progress(std::string label, Unit unit);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase(); }

  void show(std::uint64_t done, std::uint64_t total);
  void erase();

 private:
  std::string label_;
  Unit unit_;
  bool terminal_;
  bool drawn_ = false;
  std::chrono::milliseconds interval_;
  std::chrono::steady_clock::time_point last_shown_ = std::chrono::steady_clock::now();
};

}  // namespace larder::cli
