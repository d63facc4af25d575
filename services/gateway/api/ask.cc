#include "services/gateway/api/ask.h"

#include "services/gateway/api/prompt.h"

namespace larder::gateway::api {
namespace {

using generation::RequestError;

chat::Signatures signatures_of(const std::vector<grammar::Shape>& functions) {
  chat::Signatures signatures;
  for (const grammar::Shape& function : functions) {
    const auto named = chat::parameter_types(*function.schema).named;
    signatures[function.name] = {named.begin(), named.end()};
  }
  return signatures;
}

wire::Grammar bind(const chat::OutputFormat& format, chat::Opening opening, const Chat& chat) {
  const bool forced = chat.choice == Chat::Choice::kRequired,
             can_call = format.calls != chat::OutputFormat::Calls::kNone;
  if (!forced && !chat.format) return {};
  const std::string field = forced ? "tool_choice" : chat.format->name;
  const auto refusal = [&](std::string_view why) {
    return RequestError(400, fmt::format("'{}' {}", field, why), field);
  };
  grammar::Demand demand{.value = forced ? std::nullopt : chat.format,
                         .parallel = chat.parallel && chat.chosen.empty()};
  for (const grammar::Shape& function : chat.functions) {
    if (can_call && (chat.chosen.empty() || function.name == chat.chosen))
      demand.functions.push_back(function);
  }
  if (chat.continues) throw refusal("cannot be combined with an answer that is already begun");
  if (forced && !can_call)
    throw refusal("cannot force a call, since the chat template has no known format for one");
  if (forced && demand.functions.empty()) throw refusal("names no function in 'tools'");
  try {
    return grammar::answer_grammar(format, opening, demand);
  } catch (const grammar::SchemaError& error) {
    throw refusal(fmt::format("cannot be met: a schema {}", error.what()));
  }
}

}  // namespace

void ask(const generation::Model& model, Chat chat, generation::Request& request) {
  if (chat.choice == Chat::Choice::kNone) chat.functions.clear();
  const auto [prompt, opening] = render(model, chat);
  request.grammar = bind(model.format(), opening, chat);
  request.parsing = {signatures_of(chat.functions), opening, !chat.parallel};
  request.prompt = generation::tokenize(model, prompt, text::AddSpecial::kNo);
  request.answer_position =
      chat.continues ? text::Position::kContinuation : text::Position::kStartOfText;
}

wire::Grammar text_grammar(const Call& call) {
  Chat chat;
  chat.read_format(call.body);
  return bind({}, chat::Opening::kAnswer, chat);
}

}  // namespace larder::gateway::api
