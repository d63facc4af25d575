// Text from a model, a server or a file, on its way to the user.
#pragma once

#include <string>
#include <string_view>

namespace larder::cli {

// UTF-8 `text` without the control characters that could drive a terminal. Tabs and newlines stay.
std::string printable(std::string_view text);

// Writes to standard output at once: exactly, or on a terminal only what is printable. Throws if
// it cannot, as when the reader has gone.
void print_result(std::string_view text);

// On standard error, and dimmed if that is a terminal and NO_COLOR is not set.
void print_aside(std::string_view text);

// A line on standard error.
void print_note(std::string_view text) noexcept;

// Whether a short write would return at once: not under Ctrl-S, or on a pipe that nobody reads.
bool can_write(int descriptor);

}  // namespace larder::cli
