// The filters that walk a sequence. Those that are generators in jinja2 give generators here, which
// are always true and have no length.
#include <algorithm>
#include <numeric>

#include "services/gateway/chat/jinja/builtins.h"
#include "services/gateway/chat/jinja/operators.h"
#include "services/gateway/chat/jinja/print.h"
#include "services/gateway/chat/jinja/strings.h"

namespace larder::gateway::jinja {
namespace {

using Type = List::Type;
using Values = std::vector<Value>;

Values items(Call& call) {
  Values all = iterate(call.self, call.budget).list().items();
  call.budget.spend(all.size());
  return all;
}

// Follows a path such as "function.name" or "0". None is the item itself.
Value follow(Value item, const Value& path, Budget& budget, const Value& absent = Value::none()) {
  if (path.is_none()) return item;
  const List parts =
      path.is_string() ? split(path.text(), ".", -1, Side::kLeft) : List(Type::kList, {path});
  for (Value part : parts.items()) {
    budget.spend_bytes(part.bytes());
    if (part.is_string() && !part.text().empty() && part.text().size() < 10 &&
        part.view().find_first_not_of("0123456789") == std::string_view::npos) {
      part = Value::integer(std::stoi(std::string(part.view())));
    }
    item = get_item(item, part, budget);
    if (item.is_undefined() && !absent.is_none()) item = absent;
  }
  return item;
}

// What each item is compared by.
Values keys_of(const Values& all, bool case_sensitive, const Value& path, Budget& budget) {
  List keys;
  for (const Value& item : all) {
    Value key = follow(item, path, budget);
    budget.spend_bytes(key.bytes());
    if (key.is_string() && !case_sensitive) key = Value(change_case(key.text(), Case::kLower));
    keys.push(std::move(key));
  }
  return keys.items();
}

Values read_keys(Call& call, const Values& all) {
  const bool case_sensitive = call.flag("case_sensitive");
  return keys_of(all, case_sensitive, call.optional("attribute"), call.budget);
}

Value sorted(const Values& all, const Values& keys, bool reverse, Budget& budget) {
  std::vector<std::size_t> places(all.size());
  std::iota(places.begin(), places.end(), 0);
  const Operator before = reverse ? Operator::kGreater : Operator::kLess;
  std::stable_sort(places.begin(), places.end(), [&](std::size_t a, std::size_t b) {
    return keys[a] != keys[b] && compare(before, keys[a], keys[b], budget);
  });
  List out;
  for (const std::size_t place : places) out.push(all[place]);
  return Value(std::move(out));
}

Value sort(Call& call) {
  const bool reverse = call.flag("reverse");
  const Values all = items(call);
  return sorted(all, read_keys(call, all), reverse, call.budget);
}

Value dictsort(Call& call) {
  const bool case_sensitive = call.flag("case_sensitive");
  const std::string_view by = call.view("by").value_or("key");
  if (by != "key" && by != "value") fail("dictsort sorts by key or by value");
  const Values all = items_of(call.self.dict(), Type::kList).items();
  const Values keys =
      keys_of(all, case_sensitive, Value::integer(by == "key" ? 0 : 1), call.budget);
  return sorted(all, keys, call.flag("reverse"), call.budget);
}

Value unique(Call& call) {
  const Values all = items(call);
  const Values keys = read_keys(call, all);
  Dict seen;
  List out(Type::kGenerator);
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (seen.find(keys[i]) != nullptr) continue;
    seen.set(keys[i], Value());
    out.push(all[i]);
  }
  return Value(std::move(out));
}

template <Operator better>
Value extreme(Call& call) {
  const Values all = items(call);
  const Values keys = read_keys(call, all);
  std::size_t best = 0;
  for (std::size_t i = 1; i < all.size(); ++i) {
    if (compare(better, keys[i], keys[best], call.budget)) best = i;
  }
  return all.empty() ? Value() : all[best];
}

Value sum(Call& call) {
  const Value path = call.optional("attribute");
  Value total = call.optional("start", Value::integer(0));
  for (const Value& item : items(call)) {
    total = calculate(Operator::kAdd, total, follow(item, path, call.budget), call.budget);
  }
  return total;
}

Value join(Call& call) {
  const Text separator = to_text(call.optional("d", Value()));
  const Value path = call.optional("attribute");
  const Values all = items(call);
  Text out;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (i > 0) out.append(separator);
    print(follow(all[i], path, call.budget), out);
  }
  return Value(std::move(out));
}

bool is_generator(const Value& value) {
  return value.is_list() && value.list().type() == Type::kGenerator;
}

Value first(Call& call) {
  if (call.self.is_string()) return get_item(call.self, Value::integer(0), call.budget);
  const Value all =
      is_generator(call.self) ? Value(call.self.list().take(1)) : iterate(call.self, call.budget);
  return all.list().size() == 0 ? Value() : all.list().items().front();
}

Value last(Call& call) {
  if (call.self.is_string()) return get_item(call.self, Value::integer(-1), call.budget);
  if (is_generator(call.self)) call.self.fail_expected("a sequence");
  const Value all = iterate(call.self, call.budget);
  return all.list().size() == 0 ? Value() : all.list().items().back();
}

Value reverse(Call& call) {
  if (call.self.is_string()) {
    return get_slice(call.self, Value::none(), Value::none(), Value::integer(-1), call.budget);
  }
  Values all = items(call);
  std::reverse(all.begin(), all.end());
  return Value(List(is_generator(call.self) ? Type::kList : Type::kGenerator, all));
}

Value items_filter(Call& call) {
  if (call.self.is_undefined()) return Value(List(Type::kGenerator));
  return Value(items_of(call.self.dict(), Type::kGenerator));
}

Value map(Call& call) {
  const Value* filter = call.next("");
  const Value path = filter != nullptr ? Value() : call.required("attribute");
  const Value absent = filter != nullptr ? Value() : call.optional("default");
  const Arguments arguments =
      filter != nullptr ? Arguments{call.rest(), call.rest_named()} : Arguments{};
  if (filter != nullptr && filter->view() == "map" &&
      arguments.positional.size() > kMaxSyntaxNesting) {
    fail("map nests past the limit of {}", kMaxSyntaxNesting);
  }
  List out(Type::kGenerator);
  for (const Value& item : call.self.truthy() ? items(call) : Values()) {
    out.push(filter != nullptr ? apply_filter(filter->view(), item, arguments, call.context)
                               : follow(item, path, call.budget, absent));
  }
  return Value(std::move(out));
}

Value choose(Call& call, const Value& path, bool wanted) {
  const Value* test = call.next("");
  const Arguments arguments{call.rest(), call.rest_named()};
  List out(Type::kGenerator);
  for (const Value& item : call.self.truthy() ? items(call) : Values()) {
    Value verdict = follow(item, path, call.budget);
    if (test != nullptr) verdict = apply_test(test->view(), verdict, arguments, call.context);
    if (verdict.truthy() == wanted) out.push(item);
  }
  return Value(std::move(out));
}

Value batch(Call& call) {
  const Integer size = call.required("linecount").integer();
  const Value fill = call.optional("fill_with");
  if (size < 1) fail("a batch holds at least one item");
  List out(Type::kGenerator);
  List row;
  for (const Value& item : items(call)) {
    row.push(item);
    if (row.size() == size) out.push(Value(std::exchange(row, List())));
  }
  while (row.size() > 0 && row.size() < size && !fill.is_none()) {
    call.budget.spend(1);
    row.push(fill);
  }
  if (row.size() > 0) out.push(Value(std::move(row)));
  return Value(std::move(out));
}

Value length_filter(Call& call) { return Value::integer(length(call.self)); }

constexpr NamedBuiltin kSequenceFilters[] = {
    {"length", length_filter},
    {"count", length_filter},
    {"list", [](Call& c) { return Value(List(Type::kList, items(c))); }},
    {"items", items_filter},
    {"join", join},
    {"first", first},
    {"last", last},
    {"reverse", reverse},
    {"map", map},
    {"select", [](Call& c) { return choose(c, Value::none(), true); }},
    {"reject", [](Call& c) { return choose(c, Value::none(), false); }},
    {"selectattr", [](Call& c) { return choose(c, c.required("attribute"), true); }},
    {"rejectattr", [](Call& c) { return choose(c, c.required("attribute"), false); }},
    {"sort", sort},
    {"dictsort", dictsort},
    {"unique", unique},
    {"min", extreme<Operator::kLess>},
    {"max", extreme<Operator::kGreater>},
    {"sum", sum},
    {"batch", batch},
};

}  // namespace

std::span<const NamedBuiltin> sequence_filters() { return kSequenceFilters; }

}  // namespace larder::gateway::jinja
