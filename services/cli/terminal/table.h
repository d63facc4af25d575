// Rows of text in aligned columns.
#pragma once

#include <string>
#include <vector>

namespace larder::cli {

using TableRow = std::vector<std::string>;

// A cell stays on its line, whatever it holds. No line ends in a space.
std::string format_table(std::vector<TableRow> rows);

}  // namespace larder::cli
