#include "services/gateway/chat/jinja/template.h"

#include <memory>
#include <span>
#include <utility>

#include "services/gateway/chat/jinja/builtins.h"
#include "services/gateway/chat/jinja/print.h"

namespace larder::gateway::jinja {
namespace {

// A scope lives on the stack of its statement. Macros and loops, which may outlive it, refer to it
// weakly.
struct Scope {
  std::shared_ptr<Scope> parent;
  Dict variables;
};
using ScopePtr = std::shared_ptr<Scope>;

ScopePtr inside(const ScopePtr& parent) { return std::make_shared<Scope>(Scope{parent, {}}); }

ScopePtr inside(const std::weak_ptr<Scope>& parent) {
  if (parent.expired()) fail("a macro was called after the block that defines it had ended");
  return inside(parent.lock());
}

enum class Flow { kOn, kBreak, kContinue };

// One rendering. An error ends it, so nothing is put back on the way out, and line() is where the
// error happened.
class Renderer {
 public:
  explicit Renderer(Context& context) : context_(context), budget_(context.budget) {}

  int line() const { return line_; }

  Flow run(const Node& node, const ScopePtr& scope, Text& out) {
    const int outer_line = enter(node);
    const Flow flow = run_entered(node, scope, out);
    leave(outer_line);
    return flow;
  }

 private:
  int enter(const Node& node) {
    const int outer_line = std::exchange(line_, node.line);
    budget_.spend(1);
    if (++depth_ > kMaxCallDepth) fail("recursion passed the limit of {} levels", kMaxCallDepth);
    return outer_line;
  }

  void leave(int outer_line) {
    --depth_;
    line_ = outer_line;
  }

  Flow run_entered(const Node& node, const ScopePtr& scope, Text& out) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Node::Kind::kBlock:
        for (const Node& statement : parts) {
          if (const Flow flow = run(statement, scope, out); flow != Flow::kOn) return flow;
        }
        return Flow::kOn;
      case Node::Kind::kIf:
        for (std::size_t i = 0; i < parts.size(); i += 2) {
          if (evaluate(parts[i], scope).truthy()) return run(parts[i + 1], scope, out);
        }
        return Flow::kOn;
      case Node::Kind::kFor: return run_for(node, scope, out);
      case Node::Kind::kScope: return run_scope(node, scope, out);
      case Node::Kind::kBreak: return Flow::kBreak;
      case Node::Kind::kContinue: return Flow::kContinue;
      case Node::Kind::kSet: assign(parts[0], evaluate(parts[1], scope), scope); return Flow::kOn;
      default: output(evaluate(parts[0], scope), out); return Flow::kOn;
    }
  }

  void output(const Value& value, Text& out) {
    const std::size_t before = out.size();
    print(value, out);
    budget_.spend_bytes(out.size() - before);
  }

  Flow run_scope(const Node& node, const ScopePtr& outer, Text& out) {
    const ScopePtr scope = inside(outer);
    for (const Node& set : std::span(node.children).subspan(1)) {
      assign(set.children[0], evaluate(set.children[1], outer), scope);
    }
    return run(node.children[0], scope, out);
  }

  Flow run_for(const Node& node, const ScopePtr& outer, Text& out) {
    const Node& target = node.children[0];
    const Node& filter = node.children[2];
    Loop::Condition condition;
    if (filter.kind != Node::Kind::kConstant || !filter.value.truthy()) {
      condition = [this, &target, &filter, weak = std::weak_ptr(outer)](const Value& item) {
        const ScopePtr scope = inside(weak);
        assign(target, item, scope);
        return evaluate(filter, scope).truthy();
      };
    }
    const auto loop = std::make_shared<Loop>(iterate(evaluate(node.children[1], outer), budget_),
                                             std::move(condition));
    bool completed = false;  // as in jinja2, else runs unless some pass reached the body's end
    for (; const Value* item = loop->item(loop->index); ++loop->index) {
      const ScopePtr scope = inside(outer);
      scope->variables.set(loop_name_, Value(loop));
      assign(target, *item, scope);
      const Flow flow = run(node.children[3], scope, out);
      if (flow == Flow::kBreak) break;
      completed = completed || flow == Flow::kOn;
    }
    loop->finish();
    return completed ? Flow::kOn : run(node.children[4], outer, out);
  }

  void assign(const Node& target, const Value& value, const ScopePtr& scope) {
    budget_.spend(1);
    if (target.kind == Node::Kind::kName) return scope->variables.set(target.value, value);
    if (target.kind == Node::Kind::kAttribute) {
      return evaluate(target.children[0], scope).members().set(target.value, value);
    }
    const Value items = iterate(value, budget_);
    if (items.list().size() != target.children.size()) {
      fail("cannot unpack {} values into {}", items.list().size(), target.children.size());
    }
    for (std::size_t i = 0; i < target.children.size(); ++i) {
      assign(target.children[i], items.list().items()[i], scope);
    }
  }

  Value evaluate(const Node& node, const ScopePtr& scope) {
    const int outer_line = enter(node);
    Value value = evaluate_entered(node, scope);
    leave(outer_line);
    return value;
  }

  // Each case is a call, which keeps this frame small: it is on the stack once for each level.
  Value evaluate_entered(const Node& node, const ScopePtr& scope) {
    switch (node.kind) {
      case Node::Kind::kConstant: return node.value;
      case Node::Kind::kName: return look_up(node.value, scope.get());
      case Node::Kind::kList:
      case Node::Kind::kTuple: return make_list(node, scope);
      case Node::Kind::kDict: return make_dict(node, scope);
      case Node::Kind::kCall:
      case Node::Kind::kFilter:
      case Node::Kind::kTest: return call(node, scope);
      case Node::Kind::kCompare: return Value::boolean(holds(node, scope));
      case Node::Kind::kConditional: return choose(node, scope);
      case Node::Kind::kSlice: return slice(node, scope);
      case Node::Kind::kCapture: return capture(node.children[0], inside(scope));
      case Node::Kind::kMacro: return make_macro(node, scope);
      default: return operate(node, scope);
    }
  }

  static Value look_up(const Value& name, const Scope* scope) {
    for (; scope != nullptr; scope = scope->parent.get()) {
      if (const Value* value = scope->variables.find(name)) return *value;
    }
    return find_global(name).value_or(Value::undefined(name));
  }

  Value operate(const Node& node, const ScopePtr& scope) {
    Value left = evaluate(node.children[0], scope);
    if (node.kind == Node::Kind::kAttribute) return get_attribute(left, node.value);
    if (node.kind == Node::Kind::kNot) return Value::boolean(!left.truthy());
    if (node.kind == Node::Kind::kNegate) return negate(left);
    if (node.kind == (left.truthy() ? Node::Kind::kOr : Node::Kind::kAnd)) return left;
    Value right = evaluate(node.children[1], scope);
    if (node.kind == Node::Kind::kItem) return get_item(left, right, budget_);
    if (node.kind == Node::Kind::kCalculate)
      return calculate(node.op, std::move(left), right, budget_);
    return right;
  }

  Value choose(const Node& node, const ScopePtr& scope) {
    return evaluate(node.children[evaluate(node.children[1], scope).truthy() ? 0 : 2], scope);
  }

  Value slice(const Node& node, const ScopePtr& scope) {
    std::vector<Value> parts;
    parts.reserve(node.children.size());
    for (const Node& part : node.children) parts.push_back(evaluate(part, scope));
    return get_slice(parts[0], parts[1], parts[2], parts[3], budget_);
  }

  bool holds(const Node& node, const ScopePtr& scope) {
    Value left = evaluate(node.children[0], scope);
    for (const Node& next : std::span(node.children).subspan(1)) {
      Value right = evaluate(next.children[0], scope);
      if (!compare(next.op, left, right, budget_)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value make_list(const Node& node, const ScopePtr& scope) {
    List list(node.kind == Node::Kind::kList ? List::Type::kList : List::Type::kTuple);
    for (const Node& item : node.children) list.push(evaluate(item, scope));
    return Value(std::move(list));
  }

  Value make_dict(const Node& node, const ScopePtr& scope) {
    Dict dict;
    for (std::size_t i = 0; i < node.children.size(); i += 2) {
      const Value key = evaluate(node.children[i], scope);
      dict.set(key, evaluate(node.children[i + 1], scope));
    }
    return Value(std::move(dict));
  }

  Value capture(const Node& body, const ScopePtr& scope) {
    Text out;
    run(body, scope, out);
    return Value(std::move(out));
  }

  void add_argument(const Node& node, const ScopePtr& scope, Arguments& arguments) {
    const bool wrapped = node.kind == Node::Kind::kKeyword || node.kind == Node::Kind::kSpread ||
                         node.kind == Node::Kind::kSpreadNamed;
    const Value value = evaluate(wrapped ? node.children[0] : node, scope);
    if (node.kind == Node::Kind::kKeyword) {
      arguments.named.set(node.value, value);
    } else if (node.kind == Node::Kind::kSpreadNamed) {
      for (const auto& [name, item] : value.dict().entries()) arguments.named.set(name, item);
    } else if (node.kind == Node::Kind::kSpread) {
      const Value items = iterate(value, budget_);
      for (const Value& item : items.list().items()) arguments.positional.push(item);
    } else {
      arguments.positional.push(value);
    }
  }

  Arguments arguments_of(const Node& node, const ScopePtr& scope) {
    Arguments arguments;
    for (const Node& argument : std::span(node.children).subspan(1)) {
      add_argument(argument, scope, arguments);
    }
    return arguments;
  }

  // The scope or namespace in which `name` or `namespace.name` is a list, or null.
  static Dict* holder_of_list(const Node& place, Scope* scope) {
    Dict* holder = nullptr;
    if (place.kind == Node::Kind::kName) {
      while (scope != nullptr && scope->variables.find(place.value) == nullptr) {
        scope = scope->parent.get();
      }
      if (scope != nullptr) holder = &scope->variables;
    } else if (place.kind == Node::Kind::kAttribute &&
               place.children[0].kind == Node::Kind::kName) {
      const Value object = look_up(place.children[0].value, scope);
      if (object.kind() == Value::Kind::kNamespace) holder = &object.members();
    }
    const Value* list = holder != nullptr ? holder->find(place.value) : nullptr;
    const bool found =
        list != nullptr && list->is_list() && list->list().type() == List::Type::kList;
    return found ? holder : nullptr;
  }

  // The list is taken out and put back, so that its holder's extent stays true.
  std::optional<Value> change_list(const Node& node, const ScopePtr& scope) {
    const Node& method = node.children[0];
    if (node.kind != Node::Kind::kCall || method.kind != Node::Kind::kAttribute)
      return std::nullopt;
    const ListChange change = find_list_change(method.value.view());
    Dict* holder = change != nullptr ? holder_of_list(method.children[0], scope.get()) : nullptr;
    if (holder == nullptr) return std::nullopt;
    const Arguments arguments = arguments_of(node, scope);
    const Value& name = method.children[0].value;
    Value list = *holder->find(name);
    holder->set(name, Value());
    const auto run = [&](Call& call) { return change(list.own_list(), call); };
    Value result = call_checked(run, method.value.view(), Value(), arguments, context_);
    holder->set(name, std::move(list));
    return result;
  }

  Value call(const Node& node, const ScopePtr& scope) {
    if (std::optional<Value> result = change_list(node, scope)) return std::move(*result);
    const Value first = evaluate(node.children[0], scope);
    const Arguments arguments = arguments_of(node, scope);
    if (node.kind == Node::Kind::kCall) {
      const Function& function = first.function();
      return call_checked(function.run, function.name.view(), function.self, arguments, context_);
    }
    const auto apply = node.kind == Node::Kind::kFilter ? apply_filter : apply_test;
    return apply(node.value.view(), first, arguments, context_);
  }

  Value make_macro(const Node& node, const ScopePtr& outer) {
    auto body = [this, &node, weak = std::weak_ptr(outer)](Call& call) {
      const int outer_line = enter(node);
      const ScopePtr scope = inside(weak);
      bind_parameters(node, call, scope);
      Value text = capture(node.children[0], scope);
      leave(outer_line);
      return text;
    };
    return Value(Function{node.value, {}, std::move(body)});
  }

  void bind_parameters(const Node& macro, Call& call, const ScopePtr& scope) {
    Dict& variables = scope->variables;
    for (const Node& parameter : std::span(macro.children).subspan(1)) {
      const Value* given = call.next(parameter.value.view());
      variables.set(parameter.value,
                    given != nullptr ? *given : evaluate(parameter.children[0], scope));
    }
    if (macro.takes_rest) variables.set(Value::string("varargs"), Value(call.rest()));
    if (const Value name = Value::string("caller");
        macro.takes_caller && variables.find(name) == nullptr) {
      variables.set(name, call.optional("caller", Value::undefined(name)));
    }
    if (macro.takes_named) variables.set(Value::string("kwargs"), Value(call.rest_named()));
    call.finish(macro.value.view());
  }

  Context& context_;
  Budget& budget_;
  const Value loop_name_ = Value::string("loop");
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace

Text Template::render(Dict variables, std::chrono::system_clock::time_point now,
                      std::uint64_t max_steps) const {
  Context context{Budget(max_steps), now, {}};
  Renderer renderer(context);
  Text out;
  try {
    renderer.run(root_, std::make_shared<Scope>(Scope{nullptr, std::move(variables)}), out);
  } catch (const Error& error) {
    fail("line {}: {}", renderer.line(), error.what());
  }
  return out;
}

}  // namespace larder::gateway::jinja
