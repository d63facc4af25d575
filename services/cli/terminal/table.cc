#include "services/cli/terminal/table.h"

#include <algorithm>

#include "services/cli/terminal/output.h"

namespace larder::cli {
namespace {

constexpr std::size_t kColumnGap = 3;

std::size_t count_characters(const std::string& utf8) {
  return std::ranges::count_if(utf8, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string format_table(std::vector<TableRow> rows) {
  std::vector<std::size_t> widths;
  for (TableRow& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      std::ranges::replace_if(row[i], [](char each) { return each == '\n' || each == '\t'; }, ' ');
      widths[i] = std::max(widths[i], count_characters(row[i]));
    }
  }
  std::string text;
  for (const TableRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      text.append(row[i]).append(widths[i] - count_characters(row[i]) + kColumnGap, ' ');
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

}  // namespace larder::cli
