#include <algorithm>

#include "services/gateway/chat/jinja/builtins.h"
#include "services/gateway/chat/jinja/format.h"
#include "services/gateway/chat/jinja/operators.h"
#include "services/gateway/chat/jinja/strings.h"

namespace larder::gateway::jinja {
namespace {

// The part of the string that the optional start and end arguments select.
struct Window {
  std::string_view text;
  Integer first = 0;
  bool exists = true;  // false if it starts past its end, where not even "" is found
};

Window read_window(Call& call) {
  const std::string_view view = call.self.view();
  const Value start = call.optional("start");
  const Value end = call.optional("end");
  if (start.is_none() && end.is_none()) return {view};
  const Integer size = count_chars(view);
  const auto resolve = [size](const Value& bound, Integer absent) {
    if (bound.is_none()) return absent;
    return bound.integer() < 0 ? std::max<Integer>(0, bound.integer() + size) : bound.integer();
  };
  const Integer first = resolve(start, 0);
  const Integer last = std::min(size, resolve(end, size));
  if (first > last) return {{}, 0, false};
  const std::size_t begin = skip_chars(view, first);
  return {view.substr(begin, skip_chars(view, last - first, begin) - begin), first};
}

std::size_t find_from(Side side, std::string_view text, std::string_view part) {
  if (side == Side::kLeft) return find(text, part);
  const std::size_t at =
      find(std::string(text.rbegin(), text.rend()), std::string(part.rbegin(), part.rend()));
  return at == kNowhere ? at : text.size() - at - part.size();
}

template <Side side>
Value strip_method(Call& call) {
  return Value(strip(call.self.text(), side, call.view("chars")));
}

template <Side side>
Value split_method(Call& call) {
  const std::optional<std::string_view> separator = call.view("sep");
  return Value(split(call.self.text(), separator, call.integer("maxsplit", -1), side));
}

template <Side side>
Value has_affix(Call& call) {
  const Value& wanted = call.required("affix");
  const Window window = read_window(call);
  const auto matches = [&](const Value& affix) {
    call.budget.spend_bytes(affix.bytes());
    return window.exists && (side == Side::kLeft ? window.text.starts_with(affix.view())
                                                 : window.text.ends_with(affix.view()));
  };
  if (!wanted.is_list() || wanted.list().type() != List::Type::kTuple) {
    return Value::boolean(matches(wanted));
  }
  const std::vector<Value>& affixes = wanted.list().items();
  return Value::boolean(std::any_of(affixes.begin(), affixes.end(), matches));
}

template <Side side>
Value remove_affix(Call& call) {
  const std::string_view affix = call.required("affix").view();
  const Text& text = call.self.text();
  if (side == Side::kLeft && text.view().starts_with(affix)) {
    return Value(text.slice(affix.size(), text.size()));
  }
  if (side == Side::kRight && text.view().ends_with(affix)) {
    return Value(text.slice(0, text.size() - affix.size()));
  }
  return call.self;
}

template <Side side>
Value find_part(Call& call) {
  const std::string_view part = call.required("sub").view();
  const Window window = read_window(call);
  const std::size_t at = window.exists ? find_from(side, window.text, part) : kNowhere;
  if (at == kNowhere) return Value::integer(-1);
  return Value::integer(window.first + count_chars(window.text.substr(0, at)));
}

template <Side side>
Value index_method(Call& call) {
  Value at = find_part<side>(call);
  if (at.integer() < 0) fail("substring not found");
  return at;
}

Value count_method(Call& call) {
  const std::string_view part = call.required("sub").view();
  const Window window = read_window(call);
  if (part.empty()) return Value::integer(window.exists ? count_chars(window.text) + 1 : 0);
  Integer count = 0;
  for (std::size_t at = find(window.text, part); at != kNowhere;
       at = find(window.text, part, at + part.size())) {
    ++count;
  }
  return Value::integer(count);
}

template <Side side>
Value partition_method(Call& call) {
  const std::string_view separator = call.required("sep").view();
  if (separator.empty()) fail("cannot split at an empty separator");
  const Text& text = call.self.text();
  std::size_t begin = find_from(side, text.view(), separator);
  std::size_t end = begin + separator.size();
  if (begin == kNowhere) begin = end = side == Side::kLeft ? text.size() : 0;
  return Value(List(List::Type::kTuple, {Value(text.slice(0, begin)), Value(text.slice(begin, end)),
                                         Value(text.slice(end, text.size()))}));
}

Value replace_method(Call& call) {
  const std::string_view old = call.required("old").view();
  const Text& with = call.required("new").text();
  return Value(replace(call.self.text(), old, with, call.integer("count", -1)));
}

Value join_method(Call& call) {
  const Value items = iterate(call.required("iterable"), call.budget);
  call.budget.spend(items.list().size());
  Text out;
  for (const Value& item : items.list().items()) {
    if (&item != items.list().items().data()) out.append(call.self.text());
    out.append(item.text());
  }
  return Value(std::move(out));
}

Value format_method(Call& call) {
  const List positional = call.rest();
  return Value(format_braces(call.self.text(), positional, call.rest_named()));
}

template <Side side>
Value pad_method(Call& call) {
  const Integer width = call.required("width").integer();
  const Value fill = call.optional("fillchar", Value::string(" "));
  if (count_chars(fill.view()) != 1) fail("the fill must be one character");
  return Value(pad(call.self.text(), side, width, fill.text()));
}

Value zfill_method(Call& call) {
  const Text& text = call.self.text();
  const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  const Integer width = call.required("width").integer() - sign;
  Text out = text.slice(0, sign);
  out.append(pad(text.slice(sign, text.size()), Side::kLeft, width, Text("0")));
  return Value(std::move(out));
}

template <Case wanted>
Value case_method(Call& call) {
  return Value(change_case(call.self.text(), wanted));
}

bool is_letter_or_digit(char32_t code) { return is_letter(code) || is_digit(code); }

template <bool (*predicate)(char32_t)>
Value all_chars(Call& call) {
  const std::string_view view = call.self.view();
  for (std::size_t at = 0; at < view.size(); at = char_at(view, at).end) {
    if (!predicate(char_at(view, at).code)) return Value::boolean(false);
  }
  return Value::boolean(!view.empty());
}

constexpr NamedBuiltin kMethods[] = {
    {"strip", strip_method<Side::kBoth>},
    {"lstrip", strip_method<Side::kLeft>},
    {"rstrip", strip_method<Side::kRight>},
    {"split", split_method<Side::kLeft>},
    {"rsplit", split_method<Side::kRight>},
    {"splitlines", [](Call& c) { return Value(split_lines(c.self.text(), c.flag("keepends"))); }},
    {"startswith", has_affix<Side::kLeft>},
    {"endswith", has_affix<Side::kRight>},
    {"removeprefix", remove_affix<Side::kLeft>},
    {"removesuffix", remove_affix<Side::kRight>},
    {"find", find_part<Side::kLeft>},
    {"rfind", find_part<Side::kRight>},
    {"index", index_method<Side::kLeft>},
    {"rindex", index_method<Side::kRight>},
    {"count", count_method},
    {"partition", partition_method<Side::kLeft>},
    {"rpartition", partition_method<Side::kRight>},
    {"replace", replace_method},
    {"join", join_method},
    {"format", format_method},
    {"ljust", pad_method<Side::kRight>},
    {"rjust", pad_method<Side::kLeft>},
    {"center", pad_method<Side::kBoth>},
    {"zfill", zfill_method},
    {"lower", case_method<Case::kLower>},
    {"upper", case_method<Case::kUpper>},
    {"capitalize", case_method<Case::kCapitalized>},
    {"title", case_method<Case::kTitle>},
    {"islower", [](Call& c) { return Value::boolean(has_case(c.self.view(), Case::kLower)); }},
    {"isupper", [](Call& c) { return Value::boolean(has_case(c.self.view(), Case::kUpper)); }},
    {"isspace", all_chars<is_space>},
    {"isalpha", all_chars<is_letter>},
    {"isdigit", all_chars<is_digit>},
    {"isdecimal", all_chars<is_digit>},
    {"isalnum", all_chars<is_letter_or_digit>},
};

}  // namespace

std::span<const NamedBuiltin> string_methods() { return kMethods; }

}  // namespace larder::gateway::jinja
