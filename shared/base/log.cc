#include "shared/base/log.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>

#include "shared/base/log_writer.h"

namespace larder::base {
namespace {

spdlog::level::level_enum to_spdlog(LogLevel level) {
  switch (level) {
    case LogLevel::kDebug: return spdlog::level::debug;
    case LogLevel::kInfo: return spdlog::level::info;
    case LogLevel::kWarning: return spdlog::level::warn;
    case LogLevel::kError: break;
  }
  return spdlog::level::err;
}

// The variable is inherited, so it counts only if it names standard error.
bool writing_to_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat status{};
  return stream != nullptr && ::fstat(STDERR_FILENO, &status) == 0 &&
         stream == fmt::format("{}:{}", status.st_dev, status.st_ino);
}

// The journal adds the time and the program, and takes a syslog priority from the line's start.
class JournalFormat final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& message, spdlog::memory_buf_t& line) override {
    const int priority = message.level == spdlog::level::debug  ? 7
                         : message.level == spdlog::level::info ? 6
                         : message.level == spdlog::level::warn ? 4
                                                                : 3;
    fmt::format_to(std::back_inserter(line), "<{}>{}\n", priority, message.payload);
  }
  std::unique_ptr<formatter> clone() const override { return std::make_unique<JournalFormat>(); }
};

std::unique_ptr<spdlog::formatter> make_format() {
  if (writing_to_journal()) return std::make_unique<JournalFormat>();
  // On a terminal, a line first clears any progress bar.
  return std::make_unique<spdlog::pattern_formatter>(
      std::string(::isatty(STDERR_FILENO) != 0 ? "\033[K" : "") + "%H:%M:%S.%e %n %l: %v");
}

std::string line_of(spdlog::formatter& format, const spdlog::details::log_msg& message) {
  spdlog::memory_buf_t line;
  format.format(message, line);
  return {line.data(), line.size()};
}

class Sink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit Sink(std::string_view process)
      : base_sink(make_format()),
        writer_(STDERR_FILENO, [name = std::string(process),
                                format = std::shared_ptr(make_format())](std::uint64_t count) {
          const std::string text = fmt::format("dropped {} lines while nobody read the log", count);
          return line_of(*format, {name, spdlog::level::warn, text});
        }) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    writer_.write(line_of(*formatter_, message));
  }
  void flush_() override {}

  LogWriter writer_;
};

}  // namespace

void start_logging(std::string_view process, LogLevel level) {
  if (spdlog::default_logger_raw()->name() == process) return spdlog::set_level(to_spdlog(level));
  auto logger =
      std::make_shared<spdlog::logger>(std::string(process), std::make_shared<Sink>(process));
  logger->set_level(to_spdlog(level));
  spdlog::set_default_logger(std::move(logger));
}

void log_line(LogLevel level, std::string_view text) {
  spdlog::default_logger_raw()->log(to_spdlog(level), text);
}

}  // namespace larder::base
