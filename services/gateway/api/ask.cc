#include "services/gateway/api/ask.h"

#include <algorithm>

#include "services/gateway/api/prompt.h"
#include "services/gateway/chat/call_syntax.h"
#include "services/gateway/generation/spans.h"

namespace larder::gateway::api {
namespace {

using grammar::Shape;

constexpr std::size_t kMaxFunctions = 2048;

[[noreturn]] void refuse(const std::string& field, std::string_view problem) {
  Field(nullptr, field).refuse(problem);
}

// Those that the answer may call.
std::vector<Shape> callable_functions(const chat::OutputFormat& format, const Chat& chat) {
  if (chat.functions.size() > kMaxFunctions || chat.allowed.size() > kMaxFunctions)
    refuse("tools", fmt::format("has more than {} functions", kMaxFunctions));
  const bool must_call = chat.choice == Chat::Choice::kRequired;
  const bool can_call = format.calls != chat::OutputFormat::Calls::kNone;
  if (must_call && !can_call)
    refuse("tool_choice",
           "cannot force a call, since the chat template has no known format for one");
  std::vector<Shape> functions;
  for (const Shape& function : chat.functions) {
    if (function.name.empty() || function.name.size() > chat::kLongestFunctionName)
      refuse("tools", fmt::format("needs names of 1 to {} bytes", chat::kLongestFunctionName));
    const bool is_allowed =
        chat.allowed.empty() || std::ranges::count(chat.allowed, function.name) > 0;
    if (!can_call || chat.choice == Chat::Choice::kNone || !is_allowed ||
        (!chat.chosen.empty() && function.name != chat.chosen))
      continue;
    functions.push_back(function);
  }
  if (must_call && functions.empty()) refuse("tool_choice", "names no function in 'tools'");
  return functions;
}

// A forced call is held to its schema too, where every function's can be enforced. One that is not
// strict was promised no more than arguments that parse, so its schema is no reason to refuse.
std::optional<wire::Grammar> bind_all(const chat::OutputFormat& format, chat::Opening opening,
                                      grammar::Demand& demand) {
  grammar::Demand bound = demand;
  for (Shape& function : bound.functions) function.strict = true;
  try {
    wire::Grammar rules = grammar::answer_grammar(format, opening, bound);
    demand = std::move(bound);
    return rules;
  } catch (const grammar::SchemaError&) {
    return std::nullopt;
  }
}

wire::Grammar compile(const chat::OutputFormat& format, chat::Opening opening,
                      grammar::Demand& demand) {
  try {
    if (demand.must_call && !std::ranges::all_of(demand.functions, &Shape::strict)) {
      if (auto rules = bind_all(format, opening, demand)) return std::move(*rules);
    }
    return grammar::answer_grammar(format, opening, demand);
  } catch (const grammar::ArgumentsError& error) {
    refuse("tools",
           fmt::format("cannot be met: the schema of '{}' {}", error.function, error.what()));
  } catch (const grammar::SchemaError& error) {
    const char* subject =
        !demand.value || demand.value->kind == Shape::Kind::kSchema ? "a schema" : "it";
    refuse(demand.value ? demand.value->name : "tools",
           fmt::format("cannot be met: {} {}", subject, error.what()));
  }
}

// The ending counts towards the budget.
wire::ReasoningBudget budget_of(const generation::Model& model, std::uint32_t tokens) {
  std::vector<wire::TokenId> ending =
      generation::tokenize(model, {std::string(model.format().think_close)}, text::AddSpecial::kNo);
  return {tokens - std::min<std::uint32_t>(tokens, ending.size()), std::move(ending)};
}

}  // namespace

void ask(const generation::Model& model, Chat chat, generation::Request& request) {
  const chat::OutputFormat& format = model.format();
  const bool must_call = chat.choice == Chat::Choice::kRequired;
  grammar::Demand demand{.value = must_call ? std::nullopt : chat.format,
                         .functions = callable_functions(format, chat),
                         .must_call = must_call,
                         .parallel = chat.parallel && chat.chosen.empty(),
                         .reasons_once = chat.reasoning_budget && !format.think_close.empty()};
  const Prompt prompt = render(model, chat);
  if (prompt.opening == chat::Opening::kAnswer && (must_call || demand.value)) {
    refuse(must_call ? "tool_choice" : demand.value->name,
           "cannot be combined with an answer that is already begun");
  }
  if (demand.value || !demand.functions.empty() || demand.reasons_once)
    request.grammar = compile(format, prompt.opening, demand);
  if (demand.reasons_once) request.reasoning_budget = budget_of(model, *chat.reasoning_budget);
  request.parsing = {{}, prompt.opening, !demand.parallel, demand.value.has_value()};
  for (const Shape& function : demand.functions)
    request.parsing->signatures[function.name] =
        chat::signature_of(format, *function.source, function.strict);
  auto [tokens, media] =
      generation::tokenize_with_spans(model, prompt.text, chat.attachments.all());
  request.prompt = std::move(tokens);
  request.media = std::move(media);
  request.answer_position =
      chat.continues ? text::Position::kContinuation : text::Position::kStartOfText;
}

void ask_for_middle(const Call& call, const generation::Infill& infill, const Field& suffix,
                    int status, generation::Request& request) {
  const std::optional<generation::InfillTokens>& tokens = call.model.infill;
  if (!tokens) {
    throw generation::RequestError(
        status,
        fmt::format("'{}' cannot be served: this model has no fill-in-the-middle tokens",
                    suffix.name()),
        suffix.name());
  }
  if (call.body["echo"].flag().value_or(false))
    call.body["echo"].refuse(fmt::format("cannot be combined with '{}'", suffix.name()));
  request.prompt = generation::infill_prompt(call.model, *tokens, infill);
  if (!request.ignore_eos) std::ranges::copy(tokens->ends, std::back_inserter(request.stop_tokens));
}

wire::Grammar text_grammar(std::optional<Shape> format) {
  grammar::Demand demand{.value = std::move(format)};
  return demand.value ? compile({}, chat::Opening::kAnswer, demand) : wire::Grammar();
}

}  // namespace larder::gateway::api
