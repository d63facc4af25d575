// Reading what people type: letter case, stray spaces and slips.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace larder::base {

// ASCII letters only.
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

std::string_view trim(std::string_view text);

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// The pieces between separators, empty ones too. They point into `text`.
std::vector<std::string_view> split(std::string_view text, std::string_view separator);

// Without a byte-order mark, and with LF in place of CRLF.
std::string plain_text(std::string text);

// The name of which `typed` is a slip or an abbreviation, if there is one: a wrong guess misleads
// more than none. A slip is one edit in a word of three letters or more, or two in one of seven.
std::optional<std::string_view> near_name(std::string_view typed,
                                          std::span<const std::string_view> names);

}  // namespace larder::base
