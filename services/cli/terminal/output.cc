#include "services/cli/terminal/output.h"

#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "shared/base/error.h"

namespace larder::cli {

std::string printable(std::string_view text) {
  std::string kept;
  for (const unsigned char byte : text) {
    if (byte >= 0x80 && byte <= 0x9f && kept.ends_with('\xc2')) {  // U+0080 to U+009F
      kept.pop_back();
    } else if ((byte >= ' ' && byte != 0x7f) || byte == '\n' || byte == '\t') {
      kept += static_cast<char>(byte);
    }
  }
  return kept;
}

void print_result(std::string_view text) {
  const std::string shown = ::isatty(STDOUT_FILENO) != 0 ? printable(text) : std::string(text);
  if (std::fwrite(shown.data(), 1, shown.size(), stdout) != shown.size() ||
      std::fflush(stdout) != 0) {
    base::fail_errno("cannot write to standard output");
  }
}

void print_aside(std::string_view text) {
  const char* no_color = std::getenv("NO_COLOR");
  const bool dims = ::isatty(STDERR_FILENO) != 0 && (no_color == nullptr || *no_color == '\0');
  std::fprintf(stderr, dims ? "\033[2m%s\033[0m" : "%s", printable(text).c_str());
}

void print_note(std::string_view text) noexcept {
  std::fprintf(stderr, "%s\n", printable(text).c_str());
}

bool can_write(int descriptor) {
  pollfd room{.fd = descriptor, .events = POLLOUT};
  return ::poll(&room, 1, 0) != 0;
}

}  // namespace larder::cli
