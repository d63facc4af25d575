// What a template can call: filters, tests, methods and global functions, and how arguments
// reach them.
#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "services/gateway/chat/jinja/value.h"

namespace larder::gateway::jinja {

// The state of one rendering that builtins share.
struct Context {
  Budget budget;
  std::chrono::system_clock::time_point now;
  std::deque<Dict> namespaces;
};

struct Arguments {
  List positional{List::Type::kTuple};
  Dict named;
};

// One call. `self` is what a filter or test is applied to, or a method's object.
class Call {
 public:
  Call(Context& context, const Value& self, const Arguments& arguments)
      : context(context), budget(context.budget), self(self), arguments_(arguments) {}

  // The parameters are read in their order, each once.
  const Value* next(std::string_view name);
  const Value& required(std::string_view name);
  Value optional(std::string_view name, const Value& absent = Value::none());
  bool flag(std::string_view name) { return optional(name).truthy(); }
  // An absent or none argument gives `absent`.
  Integer integer(std::string_view name, Integer absent);
  std::optional<std::string_view> view(std::string_view name);
  // Those not read yet, as *args and **kwargs.
  List rest();
  Dict rest_named();

  // Throws if an argument was not read.
  void finish(std::string_view callee) const;

  Context& context;
  Budget& budget;
  const Value& self;

 private:
  const Arguments& arguments_;
  std::size_t positional_read_ = 0;
  std::vector<const Value*> named_read_;
};

using Builtin = Value (*)(Call&);

struct NamedBuiltin {
  std::string_view name;
  Builtin run;
};

// Null if there is none.
Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name);

// Checks the arguments, and charges for the text read and for what was made.
Value call_checked(const std::function<Value(Call&)>& run, std::string_view name, const Value& self,
                   const Arguments& arguments, Context& context);
Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments,
                   Context& context);
Value apply_test(std::string_view name, const Value& self, const Arguments& arguments,
                 Context& context);

// Bound to `object`.
std::optional<Value> find_method(const Value& object, const Value& name);
std::optional<Value> find_global(const Value& name);
// A method that changes its list, or null.
using ListChange = Value (*)(List&, Call&);
ListChange find_list_change(std::string_view name);

std::span<const NamedBuiltin> scalar_filters();
std::span<const NamedBuiltin> sequence_filters();
std::span<const NamedBuiltin> tests();
std::span<const NamedBuiltin> string_methods();

// A dict's (key, value) tuples.
List items_of(const Dict& dict, List::Type type);

}  // namespace larder::gateway::jinja
