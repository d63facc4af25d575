#include "shared/base/parse.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "shared/base/error.h"
#include "shared/base/spelling.h"

namespace larder::base {
namespace {

// Whole numbers up to here are exact in a double.
constexpr double kMaxSizeBytes = 0x1p53;

template <typename Number>
std::optional<Number> to_number(std::string_view text, Number least, Number most) {
  text = trim(text);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc() && end == text.end() && number >= least && number <= most) return number;
  return std::nullopt;
}

// Zero for an unknown unit.
std::uint64_t unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string_view rest = unit.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) return 0;
  return kKiB << (10 * power);
}

}  // namespace

std::uint64_t parse_count(std::string_view text, std::uint64_t least, std::uint64_t most) {
  if (const auto count = to_number(text, least, most)) return *count;
  fail<UsageError>("'{}' is not a whole number from {} to {}", text, least, most);
}

std::uint64_t parse_tokens(std::string_view text, std::uint64_t least, std::uint64_t most) {
  std::string digits = lower_case(trim(text));
  const std::uint64_t unit = digits.ends_with('k') ? kKiB : digits.ends_with('m') ? kMiB : 1;
  if (unit > 1) digits.pop_back();
  const auto count = to_number<std::uint64_t>(digits, 0, most / unit);
  if (count && *count * unit >= least) return *count * unit;
  fail<UsageError>("'{}' is not a number of tokens from {} to {}, such as 4096 or 4k", text, least,
                   most);
}

double parse_real(std::string_view text, double least, double most) {
  if (const auto real = to_number(text, least, most)) return *real;
  fail<UsageError>("'{}' is not a number from {} to {}", text, least, most);
}

std::size_t parse_choice(std::string_view text, std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, lower_case(trim(text)));
  if (found == choices.end()) {
    fail<UsageError>("'{}' is not one of {}", text, fmt::join(choices, ", "));
  }
  return found - choices.begin();
}

Size parse_size(std::string_view text) {
  const std::string lowered = lower_case(trim(text));
  const std::size_t digits = lowered.find_last_of("0123456789") + 1;
  const std::string_view unit = trim(std::string_view(lowered).substr(digits));
  const double number = to_number(lowered.substr(0, digits), 0.0, kMaxSizeBytes).value_or(0);
  if (unit == "%") {
    if (number > 0 && number <= 100) return {.share = number / 100};
    fail<UsageError>("'{}' is not a share above 0% and up to 100%", text);
  }
  const double bytes = number * static_cast<double>(unit_bytes(unit));
  if (bytes >= 1 && bytes <= kMaxSizeBytes) return {.bytes = static_cast<std::uint64_t>(bytes)};
  fail<UsageError>("'{}' is not a size such as 512M, 24GiB or 50%", text);
}

std::string print_size(const Size& size) {
  if (size.share > 0) return fmt::format("{:.15g}%", size.share * 100);
  return size.bytes % kGiB == 0 ? fmt::format("{}G", size.bytes / kGiB)
                                : std::to_string(size.bytes);
}

}  // namespace larder::base
