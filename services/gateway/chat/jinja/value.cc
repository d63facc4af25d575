#include "services/gateway/chat/jinja/value.h"

#include <algorithm>
#include <array>
#include <limits>

namespace larder::gateway::jinja {
namespace {

using Kind = Value::Kind;

constexpr std::size_t kMaxScannedEntries = 16;

std::size_t hash(const Value& key) {
  if (key.is_string()) return std::hash<std::string_view>()(key.view());
  if (key.is_number()) return std::hash<double>()(key.real());
  std::size_t mixed = 0;
  if (key.is_list()) {
    for (const Value& item : key.list().items()) mixed = mixed * 1'000'003 + hash(item);
  }
  return mixed;
}

bool equal_dicts(const Dict& left, const Dict& right) {
  if (left.size() != right.size()) return false;
  for (const auto& [key, value] : left.entries()) {
    const Value* other = right.find(key);
    if (other == nullptr || *other != value) return false;
  }
  return true;
}

}  // namespace

Value::Value(Text text) : Value(Kind::kString, std::make_shared<Text>(std::move(text))) {}
Value::Value(List list) : Value(Kind::kList, std::make_shared<List>(std::move(list))) {}
Value::Value(Dict dict) : Value(Kind::kDict, std::make_shared<Dict>(std::move(dict))) {}
Value::Value(Function function)
    : Value(Kind::kFunction, std::make_shared<Function>(std::move(function))) {}
Value::Value(std::shared_ptr<Loop> loop) : Value(Kind::kLoop, std::move(loop)) {}

Value Value::undefined(const Value& name) {
  return {Kind::kUndefined, name.is_string() ? name.object_ : nullptr};
}

Value Value::forbidden(const Value& name) {
  Value value = undefined(name);
  value.flag_ = true;
  return value;
}

Value Value::none() { return {Kind::kNone, nullptr}; }

Value Value::boolean(bool value) {
  Value made(Kind::kBool, nullptr);
  made.integer_ = value ? 1 : 0;
  return made;
}

Value Value::integer(Integer value) {
  Value made(Kind::kInteger, nullptr);
  made.integer_ = value;
  return made;
}

Value Value::real(double value) {
  Value made(Kind::kFloat, nullptr);
  made.real_ = value;
  return made;
}

Value Value::string(std::string_view bytes, Origin origin) { return Value(Text(bytes, origin)); }

Value Value::markup(Text text) {
  Value made(std::move(text));
  made.flag_ = true;
  return made;
}

Value Value::name_space(Dict& members) {
  return {Kind::kNamespace, std::shared_ptr<void>(std::shared_ptr<void>(), &members)};
}

bool Value::is_list_or_tuple() const {
  return is_list() && (list().type() == List::Type::kList || list().type() == List::Type::kTuple);
}

bool Value::is_hashable() const {
  return !is_dict() && !(is_list() && list().type() == List::Type::kList);
}

bool Value::truthy() const {
  switch (kind_) {
    case Kind::kUndefined:
    case Kind::kNone: return false;
    case Kind::kBool:
    case Kind::kInteger: return integer_ != 0;
    case Kind::kFloat: return real_ != 0;
    case Kind::kString: return !text().empty();
    case Kind::kList: return list().size() > 0 || list().type() == List::Type::kGenerator;
    case Kind::kDict: return dict().size() > 0;
    default: return true;
  }
}

std::string_view Value::type_name() const {
  static constexpr std::array kKinds = {"undefined", "none", "bool",      "int",  "float",   "str",
                                        "list",      "dict", "namespace", "loop", "function"};
  static constexpr std::array kLists = {"list", "tuple", "range", "dict view", "generator"};
  return is_list() ? kLists[static_cast<int>(list().type())] : kKinds[static_cast<int>(kind_)];
}

void Value::fail_expected(std::string_view wanted) const {
  if (!is_undefined() || !object_) fail("expected {}, got {}", wanted, type_name());
  const std::string_view name = static_cast<const Text*>(object_.get())->view();
  if (flag_)
    fail(
        "{}() is not allowed: only a list in a variable can change, by append(), extend() and "
        "pop()",
        name);
  fail("'{:.80}' is undefined", name);
}

void* Value::object(Kind kind, std::string_view wanted) const {
  if (kind_ != kind) fail_expected(wanted);
  return object_.get();
}

Integer Value::integer() const {
  if (!is_integral()) fail_expected("an integer");
  return integer_;
}

double Value::real() const {
  if (!is_number()) fail_expected("a number");
  return is_integral() ? static_cast<double>(integer_) : real_;
}

const Text& Value::text() const { return *static_cast<Text*>(object(Kind::kString, "a string")); }
const List& Value::list() const { return *static_cast<List*>(object(Kind::kList, "a list")); }
const Dict& Value::dict() const { return *static_cast<Dict*>(object(Kind::kDict, "a dict")); }
Dict& Value::members() const {
  return *static_cast<Dict*>(object(Kind::kNamespace, "a namespace"));
}
Loop& Value::loop() const { return *static_cast<Loop*>(object(Kind::kLoop, "a loop")); }
const Function& Value::function() const {
  return *static_cast<Function*>(object(Kind::kFunction, "a function"));
}

void Value::extend(const Text& tail, Budget& budget) {
  if (!is_sole_owner()) {
    budget.spend_bytes(bytes());
    object_ = std::make_shared<Text>(text());
  }
  budget.spend_bytes(tail.memory_bytes());
  static_cast<Text*>(object(Kind::kString, "a string"))->append(tail);
}

List& Value::own_list() {
  if (!is_sole_owner()) fail("a list cannot change while a loop or another variable holds it");
  return *static_cast<List*>(object(Kind::kList, "a list"));
}

std::size_t Value::bytes() const {
  switch (kind_) {
    case Kind::kString: return sizeof(Value) + text().memory_bytes();
    case Kind::kList: return sizeof(Value) + sizeof(List) + list().extent().bytes;
    case Kind::kDict: return sizeof(Value) + sizeof(Dict) + dict().extent().bytes;
    case Kind::kLoop: return sizeof(Value) + loop().source().bytes();
    case Kind::kFunction: return sizeof(Value) + function().self.bytes();
    default: return sizeof(Value);
  }
}

int Value::depth() const {
  switch (kind_) {
    case Kind::kList: return list().extent().depth;
    case Kind::kDict: return dict().extent().depth;
    case Kind::kLoop: return 1 + loop().source().depth();
    case Kind::kFunction: return 1 + function().self.depth();
    default: return 0;
  }
}

bool operator==(const Value& left, const Value& right) {
  if (left.is_integral() && right.is_integral()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.real() == right.real();
  if (left.kind() != right.kind()) return false;
  if (left.is_undefined() || left.shares_object_with(right)) return true;
  if (left.is_string()) return left.view() == right.view();
  if (left.is_dict()) return equal_dicts(left.dict(), right.dict());
  return left.is_list() && left.list().type() == right.list().type() &&
         left.list().items() == right.list().items();
}

void Extent::add(const Value& item) {
  bytes += item.bytes();
  depth = std::max(depth, item.depth() + 1);
  if (bytes > kMaxContainerBytes) {
    fail("a list or dict passed the limit of {} MiB", kMaxContainerBytes >> 20);
  }
  if (depth > kMaxValueDepth) fail("values nest past the limit of {}", kMaxValueDepth);
}

List::List(Type type, const std::vector<Value>& items) : type_(type), items_(items) {
  for (const Value& item : items) extent_.add(item);
}

void List::push(Value item) {
  extent_.add(item);
  items_.push_back(std::move(item));
}

Value List::remove(std::size_t position) {
  Value item = std::move(items_[position]);
  items_.erase(items_.begin() + position);
  extent_.bytes -= item.bytes();
  return item;
}

List List::take(std::size_t count) const {
  List taken;
  while (taken.size() < count && taken_ < size()) taken.push(items_[taken_++]);
  return taken;
}

std::size_t Dict::position(const Value& key) const {
  if (!key.is_hashable()) fail("a {} cannot be a dict's key", key.type_name());
  if (size() <= kMaxScannedEntries) {
    std::size_t at = 0;
    while (at < size() && entries_[at].first != key) ++at;
    return at;
  }
  for (auto [it, end] = by_hash_.equal_range(hash(key)); it != end; ++it) {
    if (entries_[it->second].first == key) return it->second;
  }
  return size();
}

const Value* Dict::find(const Value& key) const {
  const std::size_t at = position(key);
  return at < size() ? &entries_[at].second : nullptr;
}

void Dict::set(const Value& key, Value value) {
  if (const std::size_t at = position(key); at < size()) {
    extent_.bytes -= entries_[at].second.bytes();
    extent_.add(value);
    entries_[at].second = std::move(value);
    return;
  }
  extent_.add(key);
  extent_.add(value);
  entries_.emplace_back(key, std::move(value));
  if (size() <= kMaxScannedEntries) return;
  for (std::size_t i = by_hash_.size(); i < size(); ++i) {
    by_hash_.emplace(hash(entries_[i].first), i);
  }
}

const Value* Loop::item(std::size_t position) {
  const std::vector<Value>& items = source_.list().items();
  if (!condition_) return position < items.size() ? &items[position] : nullptr;
  while (passed_.size() <= position && tried_ < items.size()) {
    const std::size_t next = tried_++;
    if (condition_(items[next])) passed_.push_back(next);
  }
  return position < passed_.size() ? &items[passed_[position]] : nullptr;
}

std::size_t Loop::length() {
  item(std::numeric_limits<std::size_t>::max());
  return condition_ ? passed_.size() : source_.list().size();
}

void Loop::finish() {
  condition_ = nullptr;
  last_changed = Value();
}

}  // namespace larder::gateway::jinja
