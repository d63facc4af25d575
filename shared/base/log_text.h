// Bytes from a request or a file, on their way into a log line.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace larder::base {

// Printable ASCII stays, but for the backslash; any other byte becomes \xNN. What lies past
// `most_bytes` of the text becomes "...".
std::string loggable(std::string_view text, std::size_t most_bytes = 80);

}  // namespace larder::base
