// The filters that work on one string, number or other value.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "services/gateway/chat/jinja/builtins.h"
#include "services/gateway/chat/jinja/format.h"
#include "services/gateway/chat/jinja/json.h"
#include "services/gateway/chat/jinja/operators.h"
#include "services/gateway/chat/jinja/print.h"
#include "services/gateway/chat/jinja/strings.h"

namespace larder::gateway::jinja {
namespace {

Text self_text(Call& call) {
  Text text = to_text(call.self);
  call.budget.spend_bytes(text.size());
  return text;
}

// Markup stays markup.
Value like_self(const Call& call, Text text) {
  return call.self.is_markup() ? Value::markup(std::move(text)) : Value(std::move(text));
}

Text spaces_or_text(const Value& indent) {
  return indent.is_string() ? indent.text() : repeat(Text(" "), indent.integer());
}

Value tojson(Call& call) {
  JsonStyle style;
  style.ensure_ascii = call.flag("ensure_ascii");
  if (const Value indent = call.optional("indent"); !indent.is_none()) {
    style.indent = spaces_or_text(indent);
  }
  style.item_separator = Text(style.indent ? "," : ", ");
  style.key_separator = Text(": ");
  if (const Value given = call.optional("separators"); !given.is_none()) {
    const Value pair = iterate(given, call.budget);
    if (pair.list().size() != 2) fail("tojson takes two separators");
    style.item_separator = pair.list().items()[0].text();
    style.key_separator = pair.list().items()[1].text();
  }
  style.sort_keys = call.flag("sort_keys");
  return Value(to_json(call.self, style));
}

Value default_filter(Call& call) {
  const Value fallback = call.optional("default_value", Value::string(""));
  const bool if_false = call.flag("boolean");
  return call.self.is_undefined() || (if_false && !call.self.truthy()) ? fallback : call.self;
}

template <Case wanted>
Value case_filter(Call& call) {
  return like_self(call, change_case(self_text(call), wanted));
}

Value escape(Call& call) {
  return call.self.is_markup() ? call.self : Value::markup(escape_html(self_text(call)));
}

Value replace_filter(Call& call) {
  const Text old = to_text(call.required("old"));
  const Text with = to_text(call.required("new"));
  return Value(replace(self_text(call), old.view(), with, call.integer("count", -1)));
}

Value format_filter(Call& call) {
  const Value positional(call.rest());
  const Value named(call.rest_named());
  if (positional.truthy() && named.truthy()) fail("format takes values by position or by name");
  return Value(format_percent(self_text(call), named.truthy() ? named : positional));
}

Value indent(Call& call) {
  const Text margin = spaces_or_text(call.optional("width", Value::integer(4)));
  const bool first = call.flag("first");
  const bool blank = call.flag("blank");
  Text text = call.self.text();
  const List lines = split_lines(text.append("\n"), false);
  Text out;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const Text& line = lines.items()[i].text();
    if (i > 0) out.append("\n", text.origin());
    if (i == 0 ? first : blank || !line.empty()) out.append(margin);
    out.append(line);
  }
  return like_self(call, std::move(out));
}

Value truncate_filter(Call& call) {
  const Integer most = call.integer("length", 255);
  const bool kill_words = call.flag("killwords");
  const Value end = call.optional("end", Value::string("..."));
  const Integer leeway = call.integer("leeway", 5);
  const Integer kept = most - length(end);
  if (kept < 0 || leeway < 0) fail("truncate's length is too short for its end or leeway");
  if (static_cast<Integer>(length(call.self)) <= most + leeway) return call.self;
  std::size_t cut = skip_chars(call.self.view(), kept);
  if (!kill_words) cut = std::min(cut, call.self.view().substr(0, cut).rfind(' '));
  Text out = call.self.text().slice(0, cut);
  out.append(end.text());
  return Value(std::move(out));
}

Value wordcount(Call& call) {
  const Text text = self_text(call);
  Integer words = 0;
  bool inside = false;
  for (std::size_t at = 0; at < text.size();) {
    const Char c = char_at(text.view(), at);
    const bool word = is_letter(c.code) || is_digit(c.code) || c.code == '_';
    words += word && !inside ? 1 : 0;
    inside = word;
    at = c.end;
  }
  return Value::integer(words);
}

// The whole of `text` as a number, with Python's white space, plus sign and underscores.
template <typename Number, typename... Base>
std::optional<Number> parse(const Text& text, Base... base) {
  std::string digits(strip(text, Side::kBoth).view());
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.erase(0, 1);
  if (digits.starts_with('_') || digits.ends_with('_')) return std::nullopt;
  std::erase(digits, '_');
  Number number = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number, base...);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

std::optional<double> as_float(const Value& value) {
  if (value.is_string()) return parse<double>(value.text());
  if (value.is_number() || value.is_undefined()) return value.real();
  return std::nullopt;
}

Value int_filter(Call& call) {
  Value fallback = call.optional("default", Value::integer(0));
  const Integer base = call.integer("base", 10);
  if (call.self.is_integral()) return Value::integer(call.self.integer());
  if (call.self.is_string() && base >= 2 && base <= 36) {
    if (const auto whole = parse<std::int64_t>(call.self.text(), static_cast<int>(base))) {
      return Value::integer(*whole);
    }
  }
  const std::optional<double> real = as_float(call.self);
  if (!real || !std::isfinite(*real)) return fallback;
  return Value::integer(truncate(*real));
}

Value float_filter(Call& call) {
  const Value fallback = call.optional("default", Value::real(0));
  const std::optional<double> real = as_float(call.self);
  return real ? Value::real(*real) : fallback;
}

Value abs_filter(Call& call) {
  const Value once = negate(call.self);
  return std::signbit(call.self.real()) ? once : negate(once);
}

Value round_filter(Call& call) {
  const int places = std::clamp<Integer>(call.integer("precision", 0), -300, 300);
  const std::string_view method = call.view("method").value_or("common");
  const double number = call.self.real();
  const double scale = std::pow(10.0, places);
  if (method == "ceil") return Value::real(truncate(std::ceil(number * scale)) / scale);
  if (method == "floor") return Value::real(truncate(std::floor(number * scale)) / scale);
  if (method != "common") fail("round's method must be common, ceil or floor");
  if (places < 0) {
    const double unit = std::pow(10.0, -places);
    const double rounded = std::nearbyint(number / unit) * unit;
    return call.self.is_integral() ? Value::integer(truncate(rounded)) : Value::real(rounded);
  }
  if (call.self.is_integral()) return Value::integer(call.self.integer());
  // Through decimal digits, as Python does: scaling would round twice.
  return Value::real(parse<double>(Text(fmt::format("{:.{}f}", number, places))).value_or(number));
}

constexpr NamedBuiltin kScalarFilters[] = {
    {"tojson", tojson},
    {"from_json", [](Call& c) { return parse_json(c.self.text(), c.budget); }},
    {"trim",
     [](Call& c) { return like_self(c, strip(self_text(c), Side::kBoth, c.view("chars"))); }},
    {"string", [](Call& c) { return c.self.is_string() ? c.self : Value(to_text(c.self)); }},
    {"default", default_filter},
    {"d", default_filter},
    {"safe", [](Call& c) { return Value::markup(to_text(c.self)); }},
    {"escape", escape},
    {"e", escape},
    {"lower", case_filter<Case::kLower>},
    {"upper", case_filter<Case::kUpper>},
    {"capitalize", case_filter<Case::kCapitalized>},
    {"title", case_filter<Case::kWords>},
    {"replace", replace_filter},
    {"format", format_filter},
    {"indent", indent},
    {"center",
     [](Call& c) { return like_self(c, pad(self_text(c), Side::kBoth, c.integer("width", 80))); }},
    {"truncate", truncate_filter},
    {"wordcount", wordcount},
    {"int", int_filter},
    {"float", float_filter},
    {"abs", abs_filter},
    {"round", round_filter},
};

}  // namespace

std::span<const NamedBuiltin> scalar_filters() { return kScalarFilters; }

}  // namespace larder::gateway::jinja
