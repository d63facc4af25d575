// Operating errors are exceptions, caught where a request or a process ends. A message names what
// was being done, the offending value and, where there is one, the remedy.
#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace larder::base {

// Exit status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The command line or the settings are wrong. Exit status 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

template <typename Exception = Error, typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Exception(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void fail_with_code(int error_number, std::string_view doing);

// After a failed system call: the message, then what errno says.
template <typename... Args>
[[noreturn]] void fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  const int error_number = errno;
  fail_with_code(error_number, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace larder::base
