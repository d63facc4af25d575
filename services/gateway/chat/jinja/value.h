// A template's values, which behave as Python's do. Copies share their contents. What is shared
// never changes, but for namespaces and loops, and those belong to one rendering.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "services/gateway/chat/jinja/bounds.h"
#include "services/gateway/chat/jinja/text.h"

namespace larder::gateway::jinja {

// Holds both of JSON's integer types. Arithmetic past it is an error.
using Integer = __int128;

class List;
class Dict;
class Loop;
struct Function;

class Value {
 public:
  enum class Kind {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kList,
    kDict,
    kNamespace,
    kLoop,
    kFunction
  };

  Value() = default;
  explicit Value(Text text);
  explicit Value(List list);
  explicit Value(Dict dict);
  explicit Value(Function function);
  explicit Value(std::shared_ptr<Loop> loop);
  // `name` is what was looked for, for the error if the result is used.
  static Value undefined(const Value& name);
  // A method that would change its object, which the sandbox hides.
  static Value forbidden(const Value& name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(Integer value);
  static Value real(double value);
  static Value string(std::string_view bytes, Origin origin = Origin::kTemplate);
  // The result of `safe`: what is added to it with + is HTML-escaped.
  static Value markup(Text text);
  // Borrows, since namespaces can refer to each other in cycles.
  static Value name_space(Dict& members);

  Kind kind() const { return kind_; }
  bool is_undefined() const { return kind_ == Kind::kUndefined; }
  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_integral() const { return kind_ == Kind::kBool || kind_ == Kind::kInteger; }
  bool is_number() const { return is_integral() || kind_ == Kind::kFloat; }
  bool is_string() const { return kind_ == Kind::kString; }
  bool is_markup() const { return is_string() && flag_; }
  bool is_list() const { return kind_ == Kind::kList; }
  bool is_dict() const { return kind_ == Kind::kDict; }
  bool is_sole_owner() const { return object_.use_count() == 1; }
  bool shares_object_with(const Value& other) const { return object_ == other.object_; }
  bool is_list_or_tuple() const;
  bool is_hashable() const;
  bool truthy() const;
  std::string_view type_name() const;

  // Each throws if the value is of another kind.
  Integer integer() const;
  double real() const;
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  const List& list() const;
  const Dict& dict() const;
  Dict& members() const;
  Loop& loop() const;
  const Function& function() const;
  [[noreturn]] void fail_expected(std::string_view wanted) const;

  // Appends to a string, in place unless it is shared.
  void extend(const Text& tail, Budget& budget);
  // Throws if the list is shared, since Python would change it under its other names too.
  List& own_list();

  // What a walk over the value would meet: shared parts count each time.
  std::size_t bytes() const;
  int depth() const;

 private:
  Value(Kind kind, std::shared_ptr<void> object) : kind_(kind), object_(std::move(object)) {}
  void* object(Kind kind, std::string_view wanted) const;

  Integer integer_ = 0;
  double real_ = 0;
  Kind kind_ = Kind::kUndefined;
  bool flag_ = false;  // a string is markup; an undefined value is forbidden
  std::shared_ptr<void> object_;
};

bool operator==(const Value& left, const Value& right);

// A container's size and depth. Bounding them bounds every recursion over values, their
// destructors included.
struct Extent {
  std::size_t bytes = 0;
  int depth = 1;

  void add(const Value& item);
};

// Every kind of Python sequence but strings.
class List {
 public:
  enum class Type { kList, kTuple, kRange, kView, kGenerator };

  explicit List(Type type = Type::kList) : type_(type) {}
  List(Type type, const std::vector<Value>& items);

  Type type() const { return type_; }
  bool subscriptable() const { return type_ != Type::kView && type_ != Type::kGenerator; }
  const Extent& extent() const { return extent_; }
  const std::vector<Value>& items() const { return items_; }
  std::size_t size() const { return items_.size(); }
  void push(Value item);
  Value remove(std::size_t position);

  // A generator gives each item once: returns up to `count` of those that are left.
  List take(std::size_t count) const;

 private:
  Type type_;
  Extent extent_;
  std::vector<Value> items_;
  mutable std::size_t taken_ = 0;
};

// Keeps the order of insertion.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  const Extent& extent() const { return extent_; }
  const std::vector<Entry>& entries() const { return entries_; }
  std::size_t size() const { return entries_.size(); }
  const Value* find(const Value& key) const;
  void set(const Value& key, Value value);

 private:
  std::size_t position(const Value& key) const;

  Extent extent_;
  std::vector<Entry> entries_;
  std::unordered_multimap<std::size_t, std::size_t> by_hash_;  // only once a scan would be slow
};

// A for statement's `loop`. Its `if` is tried on an item only when that item is needed, because
// the body may change what the condition reads.
class Loop {
 public:
  using Condition = std::function<bool(const Value&)>;

  Loop(Value source, Condition condition)
      : source_(std::move(source)), condition_(std::move(condition)) {}

  const Value& source() const { return source_; }
  // Null past the end.
  const Value* item(std::size_t position);
  std::size_t length();
  // Lets go of what belongs to the statement, which the value may outlive.
  void finish();

  std::size_t index = 0;
  Value last_changed;

 private:
  Value source_;
  Condition condition_;
  std::size_t tried_ = 0;
  std::vector<std::size_t> passed_;
};

class Call;

// A macro, a global function, or a method bound to `self`.
struct Function {
  Value name;
  Value self;
  std::function<Value(Call&)> run;
};

}  // namespace larder::gateway::jinja
