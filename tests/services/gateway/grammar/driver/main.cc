// Compiles grammars and runs compute's matcher over them, for the checks against validators.
// Each line of input is a JSON object with `schema`, `pattern`, `grammar` or `tagged` (a schema for
// arguments like <name>text</a>), and perhaps `texts` to match and a number of random `walks`.
// Each line of output has `refused`; or `failed`; or `matches`, `walks`, `rules` and `seconds`.
#include <chrono>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <random>

#include "services/compute/grammar/automaton.h"
#include "services/gateway/grammar/gbnf.h"
#include "services/gateway/grammar/regex.h"
#include "services/gateway/grammar/schema.h"

namespace {

using namespace larder;
using namespace larder::gateway;
using compute::Automaton;
using grammar::Json;
using grammar::RuleId;

constexpr std::string_view kClose = "</a>";

RuleId compile(grammar::Builder& b, const Json& job) {
  if (job.contains("schema")) return json_value(b, job["schema"]);
  if (job.contains("pattern")) return regular_expression(b, job["pattern"].get<std::string>());
  if (job.contains("grammar")) return user_grammar(b, job["grammar"].get<std::string>());
  const auto argument = [&](RuleId name, chat::JsonType, RuleId value) {
    return b.sequence({b.text("<"), name, b.text(">"), value, b.text(kClose)});
  };
  return tagged_arguments(b, job.at("tagged"),
                          {argument,
                           [](std::string_view name) { return std::string(name); },
                           {std::string(kClose), std::string(1, wire::kSilentByte)}});
}

// The arguments as the gateway's parser would type them.
std::string untagged(std::string_view text, const Json& schema) {
  const chat::ParameterTypes types = chat::parameter_types(schema);
  std::string members;
  while (!text.empty()) {
    const std::size_t value = text.find('>') + 1, end = text.find(kClose, value);
    const std::string name(text.substr(1, value - 2));
    members += (members.empty() ? "" : ",") + chat::quote(name) + ":" +
               chat::typed_value(text.substr(value, end - value),
                                 types.named.contains(name) ? types.named.at(name) : types.others);
    text.remove_prefix(end + kClose.size());
  }
  return "{" + members + "}";
}

void rest(Automaton& automaton, Automaton::State& state) {
  automaton.renew_work();
  if (automaton.is_full()) automaton.compact({&state, 1});
}

bool matches(Automaton& automaton, std::string_view text) {
  Automaton::State state = automaton.start();
  for (const char byte : text) {
    rest(automaton, state);
    state = automaton.next(state, byte);
  }
  return automaton.may_end(state);
}

// The bytes that lead to each next state, by the automaton's compactions and its state.
using Ways =
    std::map<std::pair<std::size_t, Automaton::State>, std::map<Automaton::State, std::string>>;

// Each state that may come next is as likely as another. The longer the text, the likelier it
// closes what is open. Null if it does not end soon.
std::optional<std::string> walk(Automaton& automaton, Ways& ways_from, std::mt19937& random) {
  std::string text;
  for (Automaton::State state = automaton.start(); text.size() < 1000;) {
    rest(automaton, state);
    const auto [known, is_new] = ways_from.try_emplace({automaton.compactions(), state});
    std::map<Automaton::State, std::string>& ways = known->second;
    for (int byte = 0; is_new && byte < 256; ++byte) {
      const Automaton::State next = automaton.next(state, byte);
      if (next != Automaton::kDead) ways[next] += static_cast<char>(byte);
    }
    if (automaton.may_end(state) && (ways.empty() || random() % 4 == 0)) return text;
    if (ways.empty()) base::fail("a dead end after {}", chat::quote(text));
    const std::string& bytes = std::next(ways.begin(), random() % ways.size())->second;
    char byte = bytes[random() % bytes.size()];
    std::size_t begun = kClose.size() - 1;
    while (!text.ends_with(kClose.substr(0, begun))) --begun;
    const char closer = std::array{'"', ']', '}', kClose[begun]}[random() % 4];
    if (random() % 64 < text.size() && automaton.next(state, closer) != Automaton::kDead)
      byte = closer;
    state = automaton.next(state, byte);
    text += byte;
  }
  return std::nullopt;
}

Json answer(const Json& job) try {
  const auto began = std::chrono::steady_clock::now();
  grammar::Builder builder;
  const wire::Grammar rules = builder.finish(compile(builder, job));
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
  Json matched = Json::array(), walks = Json::array();
  Automaton automaton(rules);
  for (const Json& text : job.value("texts", Json::array()))
    matched.push_back(matches(automaton, text.get<std::string>()));
  std::mt19937 random(1);
  Ways ways;
  for (int i = job.value("walks", 0); i > 0; --i) {
    if (const auto text = walk(automaton, ways, random))
      walks.push_back(job.contains("tagged") ? untagged(*text, job["tagged"]) : *text);
  }
  return {
      {"matches", matched}, {"walks", walks}, {"rules", rules.size()}, {"seconds", took.count()}};
} catch (const grammar::SchemaError& error) {
  return {{"refused", error.what()}};
} catch (const std::exception& error) {
  return {{"failed", error.what()}};
}

}  // namespace

int main() {
  try {
    for (std::string line; std::getline(std::cin, line);)
      std::cout << answer(Json::parse(line)).dump(-1, ' ', false, Json::error_handler_t::replace)
                << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
