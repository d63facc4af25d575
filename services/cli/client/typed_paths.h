// Paths as people type them in a chat, or as a terminal writes files that are dropped on it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace larder::cli {

// With the home folder in place of a first ~, or the path that a file: URL names.
std::string expand_path(std::string_view typed);

// The whole text, if that names a file. Else its words, by a shell's quotes and backslashes. Each
// is expanded, and none need exist.
std::vector<std::string> typed_paths(std::string_view text);

}  // namespace larder::cli
