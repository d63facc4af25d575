// The global functions, and the methods of dicts, lists and loops.
#include <algorithm>
#include <array>
#include <ctime>
#include <string>

#include "services/gateway/chat/jinja/builtins.h"
#include "services/gateway/chat/jinja/operators.h"
#include "services/gateway/chat/jinja/print.h"

namespace larder::gateway::jinja {
namespace {

// Marks, in a table, a method that would change its object.
Value mutates(Call& /*call*/) { return {}; }

Value dict_get(Call& call) {
  const Value* found = call.self.dict().find(call.required("key"));
  const Value absent = call.optional("default");
  return found != nullptr ? *found : absent;
}

template <Value Dict::Entry::* part>
Value dict_view(Call& call) {
  List view(List::Type::kView);
  for (const Dict::Entry& entry : call.self.dict().entries()) view.push(entry.*part);
  return Value(std::move(view));
}

Value list_index(Call& call) {
  const Value& wanted = call.required("value");
  const std::vector<Value>& items = call.self.list().items();
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (compare(Operator::kEqual, items[i], wanted, call.budget)) return Value::integer(i);
  }
  fail("the value is not in the list");
}

Value list_count(Call& call) {
  const Value& wanted = call.required("value");
  Integer count = 0;
  for (const Value& item : call.self.list().items()) {
    count += compare(Operator::kEqual, item, wanted, call.budget) ? 1 : 0;
  }
  return Value::integer(count);
}

Value list_append(List& list, Call& call) {
  list.push(call.required("object"));
  return Value::none();
}

Value list_extend(List& list, Call& call) {
  const Value more = iterate(call.required("iterable"), call.budget);
  call.budget.spend(more.list().size());
  for (const Value& item : more.list().items()) list.push(item);
  return Value::none();
}

Value list_pop(List& list, Call& call) {
  const Integer size = list.size();
  const Integer index = call.integer("index", -1);
  const Integer at = index < 0 ? index + size : index;
  if (at < 0 || at >= size) fail("pop() found no item at {}", index);
  call.budget.spend(size - at);
  return list.remove(at);
}

Value loop_cycle(Call& call) {
  const List choices = call.rest();
  if (choices.size() == 0) fail("loop.cycle() needs something to cycle through");
  return choices.items()[call.self.loop().index % choices.size()];
}

Value loop_changed(Call& call) {
  // As text, because a loop that held values could come to hold itself.
  Value current(repr(Value(call.rest())));
  call.budget.spend_bytes(current.bytes());
  std::swap(current, call.self.loop().last_changed);
  return Value::boolean(current != call.self.loop().last_changed);
}

constexpr NamedBuiltin kDictMethods[] = {
    {"get", dict_get},
    {"items", [](Call& c) { return Value(items_of(c.self.dict(), List::Type::kView)); }},
    {"keys", dict_view<&Dict::Entry::first>},
    {"values", dict_view<&Dict::Entry::second>},
    {"copy", [](Call& c) { return c.self; }},
    {"clear", mutates},
    {"pop", mutates},
    {"popitem", mutates},
    {"setdefault", mutates},
    {"update", mutates},
};

constexpr NamedBuiltin kListMethods[] = {
    {"index", list_index}, {"count", list_count}, {"copy", [](Call& c) { return c.self; }},
    {"append", mutates},   {"clear", mutates},    {"extend", mutates},
    {"insert", mutates},   {"pop", mutates},      {"remove", mutates},
    {"reverse", mutates},  {"sort", mutates},
};

constexpr NamedBuiltin kLoopMethods[] = {{"cycle", loop_cycle}, {"changed", loop_changed}};

Value range(Call& call) {
  Integer start = 0;
  Integer stop = call.required("stop").integer();
  if (const Value* second = call.next("")) start = std::exchange(stop, second->integer());
  const Integer step = call.integer("", 1);
  if (step == 0) fail("a range's step cannot be zero");
  List numbers(List::Type::kRange);
  for (Integer i = start; step > 0 ? i < stop : i > stop; i += step) {
    if (numbers.size() == kMaxRangeItems) {
      fail("a range passed the limit of {} items", kMaxRangeItems);
    }
    numbers.push(Value::integer(i));
  }
  return Value(std::move(numbers));
}

Dict read_dict(Call& call) {
  Dict dict;
  if (const Value* source = call.next(""); source != nullptr && source->is_dict()) {
    dict = source->dict();
  } else if (source != nullptr) {
    const Value pairs = iterate(*source, call.budget);
    for (const Value& pair : pairs.list().items()) {
      if (pair.list().size() != 2) fail("a dict is made of pairs");
      call.budget.spend_bytes(pair.list().items()[0].bytes());
      dict.set(pair.list().items()[0], pair.list().items()[1]);
    }
  }
  const Dict named = call.rest_named();
  for (const auto& [name, value] : named.entries()) dict.set(name, value);
  return dict;
}

Value make_namespace(Call& call) {
  Dict& members = call.context.namespaces.emplace_back(read_dict(call));
  call.budget.spend_bytes(sizeof(Dict) + members.size() * sizeof(Dict::Entry));
  return Value::name_space(members);
}

Value raise_exception(Call& call) {
  throw Raised(std::string(to_text(call.required("message")).view()));
}

// Python's datetime has microseconds, and datetime.now() has no time zone.
Value strftime_now(Call& call) {
  const Text& format = call.required("format").text();
  const auto second = std::chrono::floor<std::chrono::seconds>(call.context.now);
  const std::time_t time = std::chrono::system_clock::to_time_t(second);
  std::tm local{};
  localtime_r(&time, &local);
  const std::string_view view = format.view();
  Text out;
  std::size_t copied = 0;
  for (auto at = view.find('%'); at != std::string_view::npos; at = view.find('%', copied)) {
    const std::size_t letter = view.find_first_not_of("-_^#0123456789EO", at + 1);
    if (letter == std::string_view::npos) break;
    const std::string directive(view.substr(at, letter + 1 - at));
    out.append(format, copied, at);
    copied = letter + 1;
    if (directive == "%f") {
      out.append(fmt::format("{:06}", (call.context.now - second) / std::chrono::microseconds(1)));
    } else if (directive != "%z" && directive != "%Z") {
      std::array<char, 256> buffer{};
      const auto size = std::strftime(buffer.data(), buffer.size(), directive.c_str(), &local);
      out.append({buffer.data(), size}, format.slice(at, copied).origin());
    }
  }
  out.append(format, copied, view.size());
  return Value(std::move(out));
}

constexpr NamedBuiltin kGlobals[] = {
    {"range", range},
    {"dict", [](Call& c) { return Value(read_dict(c)); }},
    {"namespace", make_namespace},
    {"raise_exception", raise_exception},
    {"strftime_now", strftime_now},
};

std::optional<Value> look_up(std::span<const NamedBuiltin> table, const Value& name,
                             const Value& self) {
  const Builtin run = find_builtin(table, name.view());
  if (run == nullptr) return std::nullopt;
  return run == mutates ? Value::forbidden(name) : Value(Function{name, self, run});
}

}  // namespace

std::optional<Value> find_method(const Value& object, const Value& name) {
  if (object.is_dict()) return look_up(kDictMethods, name, object);
  if (object.is_string()) return look_up(string_methods(), name, object);
  if (object.is_list_or_tuple()) return look_up(kListMethods, name, object);
  if (object.kind() == Value::Kind::kLoop) return look_up(kLoopMethods, name, object);
  return std::nullopt;
}

ListChange find_list_change(std::string_view name) {
  if (name == "append") return list_append;
  if (name == "extend") return list_extend;
  return name == "pop" ? list_pop : nullptr;
}

std::optional<Value> find_global(const Value& name) { return look_up(kGlobals, name, Value()); }

}  // namespace larder::gateway::jinja
