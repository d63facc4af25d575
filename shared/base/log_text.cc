#include "shared/base/log_text.h"

#include <fmt/format.h>

namespace larder::base {

std::string loggable(std::string_view text, std::size_t most_bytes) {
  std::string line;
  for (const unsigned char byte : text.substr(0, most_bytes)) {
    if (byte >= ' ' && byte <= '~' && byte != '\\') {
      line += static_cast<char>(byte);
    } else {
      line += fmt::format("\\x{:02x}", byte);
    }
  }
  return text.size() > most_bytes ? line + "..." : line;
}

}  // namespace larder::base
