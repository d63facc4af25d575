// Python's string operations, on text that keeps its origins.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "services/gateway/chat/jinja/value.h"

namespace larder::gateway::jinja {

inline constexpr std::size_t kNowhere = std::string_view::npos;

bool is_space(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_printable(char32_t code);

// In linear time, unlike std::string_view::find.
std::size_t find(std::string_view text, std::string_view part, std::size_t from = 0);

enum class Side { kLeft, kRight, kBoth };

// Without `chars`, strips white space.
Text strip(const Text& text, Side side, std::optional<std::string_view> chars = std::nullopt);
// Adds `fill` on `side` until the text has `width` characters.
Text pad(const Text& text, Side side, Integer width, const Text& fill = Text(" "));
Text repeat(const Text& text, Integer count);

// Works from `side`, and on runs of white space without `separator`. A negative limit is none.
List split(const Text& text, std::optional<std::string_view> separator, Integer limit, Side side);
List split_lines(const Text& text, bool keep_ends);
Text replace(const Text& text, std::string_view old, const Text& with, Integer limit);

// kTitle is str.title(); kWords is the title filter, which starts words at fewer characters.
enum class Case { kLower, kUpper, kCapitalized, kTitle, kWords };

Text change_case(const Text& text, Case wanted);
// Whether the text has cased characters, and all of them are kLower or kUpper as wanted.
bool has_case(std::string_view text, Case wanted);
Text escape_html(const Text& text);

}  // namespace larder::gateway::jinja
