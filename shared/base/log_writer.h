// Writes a log's lines from a thread of its own, so that a pipe that nobody reads, a terminal under
// Ctrl-S or a file system that hangs stops nothing else. Any thread may call it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace larder::base {

class LogWriter {
 public:
  static constexpr std::size_t kMaxWaitingBytes = 64 << 10;
  static constexpr std::chrono::milliseconds kPatience{100};

  // `report` words the line that stands in place of so many dropped ones. The descriptor must stay
  // open.
  LogWriter(int descriptor, std::function<std::string(std::uint64_t)> report);
  LogWriter(const LogWriter&) = delete;
  LogWriter& operator=(const LogWriter&) = delete;
  ~LogWriter();

  // Returns once the line is written, so that a crash loses none. After one has taken longer than
  // kPatience, lines only queue until the reader has caught up, and past kMaxWaitingBytes they are
  // dropped.
  void write(std::string_view line);

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;  // the thread shares it, and may be stuck for good
};

}  // namespace larder::base
