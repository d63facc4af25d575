#include "services/gateway/chat/jinja/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "services/gateway/chat/jinja/operators.h"
#include "services/gateway/chat/jinja/print.h"
#include "services/gateway/chat/jinja/strings.h"

namespace larder::gateway::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::size_t kMaxSpecDigits = 4;

// Removes the leading characters of `rest` that are in `set`, and returns them.
std::string_view take(std::string_view& rest, std::string_view set, std::size_t most = kNowhere) {
  const std::string_view taken = rest.substr(0, std::min(most, rest.find_first_not_of(set)));
  rest.remove_prefix(taken.size());
  return taken;
}

int take_number(std::string_view& rest) {
  const std::string_view digits = take(rest, kDigits);
  if (digits.size() > kMaxSpecDigits) {
    fail("a number in a format passed the limit of {} digits", kMaxSpecDigits);
  }
  return digits.empty() ? 0 : std::stoi(std::string(digits));
}

struct Spec {
  Text fill{" "};
  char align = '\0';
  std::string flags;  // sign, # and 0, in that order
  int width = 0;
  int precision = -1;
  char type = '\0';

  void read_sizes_and_type(std::string_view& rest) {
    width = take_number(rest);
    if (!take(rest, ".", 1).empty()) precision = take_number(rest);
    if (rest.empty()) return;
    type = rest.front();
    rest.remove_prefix(1);
  }
};

Text format_number(const Value& value, const Spec& spec) {
  const bool zeros = spec.flags.ends_with('0');
  const std::string head = "{:" + spec.flags + (zeros ? std::to_string(spec.width) : "");
  try {
    if (std::string_view("dxXob").find(spec.type) != kNowhere) {
      return Text(fmt::format(fmt::runtime(head + spec.type + "}"), value.integer()));
    }
    if (std::string_view("feEgG").find(spec.type) != kNowhere) {
      const int precision = spec.precision < 0 ? 6 : spec.precision;
      return Text(
          fmt::format(fmt::runtime(head + ".{}" + spec.type + "}"), value.real(), precision));
    }
  } catch (const fmt::format_error& error) {
    fail("bad number format: {}", error.what());
  }
  fail("unsupported format for a {}", value.type_name());
}

Text format_value(const Value& value, Spec spec) {
  const bool plain = spec.flags.empty() && spec.precision < 0;
  if (spec.type == '\0' && value.is_integral() && !plain) spec.type = 'd';
  Text text;
  if (spec.type == 's' || (spec.type == '\0' && (plain || !value.is_number()))) {
    text = to_text(value);
    if (spec.precision >= 0) text = text.slice(0, skip_chars(text.view(), spec.precision));
  } else {
    text = format_number(value, spec);
  }
  if (spec.align == '\0') spec.align = value.is_number() ? '>' : '<';
  if (spec.align == '^') {
    const Integer length = count_chars(text.view());
    text = pad(text, Side::kLeft, (spec.width + length) / 2, spec.fill);
  }
  return pad(text, spec.align == '>' ? Side::kLeft : Side::kRight, spec.width, spec.fill);
}

Spec read_percent_spec(std::string_view& rest) {
  const std::string_view flags = take(rest, "-+ #0");
  const auto has = [&](char flag) { return flags.find(flag) != kNowhere; };
  Spec spec;
  spec.align = has('-') ? '<' : '>';
  if (has('+') || has(' ')) spec.flags += has('+') ? '+' : ' ';
  if (has('#')) spec.flags += '#';
  spec.read_sizes_and_type(rest);
  if (has('0') && !has('-') && spec.width > 0) spec.flags += '0';
  if (spec.type == '\0') fail("incomplete % format");
  if (spec.type == 'i') spec.type = 'd';
  return spec;
}

Spec read_brace_spec(const Text& text) {
  constexpr std::string_view kAligns = "<>^";
  std::string_view rest = text.view();
  Spec spec;
  if (const std::size_t second = skip_chars(rest, 1);
      second < rest.size() && kAligns.find(rest[second]) != kNowhere) {
    spec.fill = text.slice(0, second);
    rest.remove_prefix(second);
  }
  if (const std::string_view align = take(rest, kAligns, 1); !align.empty()) spec.align = align[0];
  for (const std::string_view set : {"+- ", "#", "0"}) spec.flags += take(rest, set, 1);
  spec.read_sizes_and_type(rest);
  if (!rest.empty()) fail("unsupported format '{:.80}'", text.view());
  return spec;
}

const Value& nth(const List& values, std::size_t index) {
  if (index >= values.size()) fail("too few values for the format");
  return values.items()[index];
}

const Value& by_name(const Dict& values, std::string_view name) {
  const Value* value = values.find(Value::string(name));
  if (value == nullptr) fail("no value named '{:.80}' for the format", name);
  return *value;
}

Text format_field(const Text& field, const List& positional, const Dict& named, std::size_t& next) {
  const std::size_t colon = std::min(field.view().find(':'), field.size());
  std::string_view name = field.view().substr(0, colon);
  const bool as_repr = name.ends_with("!r");
  const bool as_text = name.ends_with("!s");
  if (as_repr || as_text) name.remove_suffix(2);
  const bool numbered = name.find_first_not_of(kDigits) == kNowhere;
  Value value =
      numbered ? nth(positional, name.empty() ? next++ : take_number(name)) : by_name(named, name);
  if (as_repr || as_text) value = Value(as_repr ? repr(value) : to_text(value));
  const std::size_t spec_begin = std::min(colon + 1, field.size());
  return format_value(value, read_brace_spec(field.slice(spec_begin, field.size())));
}

}  // namespace

Text format_percent(const Text& pattern, const Value& values) {
  const bool tuple = values.is_list() && values.list().type() == List::Type::kTuple;
  const List positional = tuple ? values.list() : List(List::Type::kTuple, {values});
  const std::string_view view = pattern.view();
  Text out;
  std::size_t next = 0;
  std::size_t copied = 0;
  for (std::size_t at = view.find('%'); at != kNowhere; at = view.find('%', copied)) {
    out.append(pattern, copied, at);
    std::string_view rest = view.substr(at + 1);
    const Value* named = nullptr;
    if (const std::size_t close = rest.starts_with('(') ? rest.find(')') : kNowhere;
        close != kNowhere) {
      named = &by_name(values.dict(), rest.substr(1, close - 1));
      rest.remove_prefix(close + 1);
    }
    Spec spec = read_percent_spec(rest);
    copied = view.size() - rest.size();
    if (spec.type == '%') {
      out.append(pattern, at, at + 1);
      continue;
    }
    Value value = named != nullptr ? *named : nth(positional, next++);
    if (spec.type == 'd' && !value.is_integral()) value = Value::integer(truncate(value.real()));
    if (spec.type == 'r') {
      value = Value(repr(value));
      spec.type = 's';
    }
    out.append(format_value(value, spec));
  }
  if (next < positional.size() && !values.is_dict()) fail("too many values for the format");
  out.append(pattern, copied, view.size());
  return out;
}

Text format_braces(const Text& pattern, const List& positional, const Dict& named) {
  const std::string_view view = pattern.view();
  Text out;
  std::size_t next = 0;
  std::size_t copied = 0;
  for (std::size_t at = view.find_first_of("{}"); at != kNowhere;
       at = view.find_first_of("{}", copied)) {
    if (at + 1 < view.size() && view[at + 1] == view[at]) {
      out.append(pattern, copied, at + 1);
      copied = at + 2;
      continue;
    }
    const std::size_t close = view.find('}', at);
    if (close == at || close == kNowhere) fail("single '{}' in a format", view[at]);
    out.append(pattern, copied, at);
    out.append(format_field(pattern.slice(at + 1, close), positional, named, next));
    copied = close + 1;
  }
  out.append(pattern, copied, view.size());
  return out;
}

}  // namespace larder::gateway::jinja
