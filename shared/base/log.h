// Log lines on standard error. Any thread may log. Prompts and keys are never logged.
#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

namespace larder::base {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// Names the process in each line, and drops the lines below `level`.
void start_logging(std::string_view process, LogLevel level);

void log_line(LogLevel level, std::string_view text);

template <typename... Args>
void log_debug(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::kDebug, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_error(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::kError, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace larder::base
