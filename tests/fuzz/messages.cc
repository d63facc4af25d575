// The parsers of what comes with a request, a model's answer, or from a socket.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "services/compute/grammar/automaton.h"
#include "services/gateway/chat/chat_template.h"
#include "services/gateway/chat/output_parser.h"
#include "services/gateway/grammar/answer.h"
#include "shared/text/unicode.h"
#include "shared/wire/codec.h"
#include "tests/fuzz/targets.h"

namespace larder::fuzz {
namespace {

namespace chat = gateway::chat;
using Json = nlohmann::ordered_json;
using compute::Automaton;

constexpr std::size_t kLongestWalk = 200;

// A text that the grammar allows, if chance comes to the end of one.
std::optional<std::string> walk(const wire::Grammar& grammar, std::string_view seed) {
  std::minstd_rand random(std::hash<std::string_view>()(seed));
  Automaton automaton(grammar);
  Automaton::State state = automaton.start();
  for (std::string text; state != Automaton::kDead && text.size() < kLongestWalk;) {
    if (automaton.may_end(state) && (automaton.must_end(state) || random() % 2 == 0)) return text;
    const Automaton::State from = std::exchange(state, Automaton::kDead);
    for (unsigned i = 0, first = random(); i < 256 && state == Automaton::kDead; ++i) {
      state = automaton.next(from, static_cast<std::uint8_t>(first + i));
      if (state != Automaton::kDead) text += static_cast<char>(first + i);
    }
    automaton.renew_work();
    if (automaton.is_full()) automaton.compact({&state, 1});
  }
  return std::nullopt;
}

// A call's id may be random, and where one piece ends and the next begins is not promised.
chat::Pieces parse(const chat::OutputFormat& format, std::string_view answer, bool at_once) {
  const chat::Signature f{{{{"a", chat::kString}, {"n", chat::kInteger}}}};
  chat::OutputParser parser(format, {{{"f", f}}});
  chat::Pieces all;
  const auto keep = [&](const chat::Pieces& pieces) {
    for (const chat::Piece& piece : pieces) {
      if (all.empty() || all.back().kind != piece.kind || piece.kind == chat::Piece::Kind::kCall)
        all.push_back({piece.kind});
      all.back().text += piece.text;
    }
  };
  for (std::size_t start = 0, end = 1; end <= answer.size(); ++end) {
    if (end < answer.size() && (at_once || (answer[end] & 0xC0) == 0x80)) continue;
    keep(parser.push(answer.substr(start, end - start)));
    start = end;
  }
  keep(parser.finish(false));
  return all;
}

}  // namespace

void jinja(std::string_view input) {
  static const Json messages = Json::parse(R"([
      {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Wéather?"},
      {"role": "assistant", "content": "", "reasoning_content": "Hm", "tool_calls": [
        {"id": "1", "type": "function", "function": {"name": "f", "arguments": {"a": [1, 2.5]}}}]},
      {"role": "tool", "tool_call_id": "1", "content": "Rain"}])");
  static const Json tools =
      Json::parse(R"([{"type": "function", "function": {"name": "f", "parameters": {}}}])");
  const text::MarkedText prompt = chat::ChatTemplate(input).render({&messages, &tools});
  for (const auto& span : prompt.from_request)
    require(span.begin <= span.end && span.end <= prompt.text.size(), "a span lies in its text");
}

void schema(std::string_view input) {
  constexpr std::ptrdiff_t kMostBrackets = 128;  // the gateway bounds a body's depth
  const std::string_view signs = take_part(input);
  if (std::ranges::count(input, '{') + std::ranges::count(input, '[') > kMostBrackets)
    base::fail("too deep");
  const Json schema = Json::parse(input, nullptr, false);
  if (schema.is_discarded()) base::fail("not JSON");
  const gateway::grammar::Shape shape{"f", &schema, true};
  const chat::OutputFormat format = chat::recognise_format(signs);
  if (format.calls != chat::OutputFormat::Calls::kNone) {
    walk(gateway::grammar::answer_grammar(format, chat::Opening::kAnswer,
                                          {.functions = {shape}, .must_call = true}),
         input);
    return;
  }
  const auto text =
      walk(gateway::grammar::answer_grammar(format, chat::Opening::kAnswer, {shape}), input);
  try {
    std::ignore = Json::parse(text.value_or("0"));
  } catch (const Json::out_of_range&) {  // JSON itself has no largest number
    base::fail("a number is too large to check");
  }
}

void tool_output(std::string_view input) {
  const chat::OutputFormat format = chat::recognise_format(take_part(input));
  text::check_utf8(input, "the answer");
  const chat::Pieces pieces = parse(format, input, true);
  require(pieces == parse(format, input, false), "how an answer is split makes no difference");
  try {
    for (const chat::Piece& piece : pieces) text::check_utf8(piece.text, "a piece");
  } catch (const base::Error&) {
    require(false, "whole characters come out");
  }
}

void frame(std::string_view input) {
  const wire::Message message = wire::decode(input);
  std::string once, again;
  wire::encode(message, once);
  wire::encode(wire::decode(once), again);
  require(once == again, "a message survives the wire");
  const auto* request = std::get_if<wire::Generate>(&message);
  if (request != nullptr && !request->grammar.empty()) walk(request->grammar, input);
}

}  // namespace larder::fuzz
