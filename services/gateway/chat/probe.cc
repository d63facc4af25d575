#include "services/gateway/chat/probe.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "services/gateway/chat/adapter.h"
#include "shared/base/spelling.h"
#include "shared/text/spelling.h"

namespace larder::gateway::chat {
namespace {

using base::contains;
using Json = nlohmann::ordered_json;
using CallText = Abilities::CallText;

constexpr std::uint64_t kMaxProbeSteps = 200'000;
constexpr const char* kFunction = "probed";
constexpr const char* kThought = "zqthought";
constexpr Abilities::Switch kSwitches[] = {
    {"clear_thinking", false},    {"drop_thinking", false},
    {"preserve_thinking", true},  {"truncate_history_thinking", false},
    {"keep_past_thinking", true}, {"preserve_reasoning", true},
    {"keep_reasoning", true},     {"keep_thinking", true},
    {"preserved_thinking", true}, {"keep_all_reasoning", true}};
constexpr Abilities::ThinkingSwitch kThinkingSwitches[] = {
    {"'no_think'", "reasoning_effort", R"("high")", R"("no_think")"},
    {R"("adaptive")", "thinking_mode", R"("enabled")", R"("disabled")"},
    {"disable_reasoning", "disable_reasoning", "false", "true"}};

// A conversation, spelt with a letter for each message:
//   S system   U user   A answer   E empty answer   R result
//   C a call   T text and a call   D two calls      X a call whose arguments are no JSON
// Each of the assistant's messages has reasoning, which a template may drop.
class Sample {
 public:
  // Not explicit, so that a list of samples reads as a list of words.
  Sample(const char* letters) {  // NOLINT(google-explicit-constructor)
    for (const char letter : std::string_view(letters)) add(letter);
  }

  Json messages = Json::array();
  Json tools = Json::array({tool(kFunction)});
  Json variables = {{"enable_thinking", true}, {"thinking", true}};
  std::vector<std::string> markers;  // which must be shown once each, in this order
  bool asks = true;

  static Json tool(const char* name) {
    const Json key = {{"type", "string"}, {"description", "Any."}};
    const Json schema = {
        {"type", "object"}, {"properties", {{"key", key}}}, {"required", Json::array({"key"})}};
    return {{"type", "function"},
            {"function", {{"name", name}, {"description", "Any."}, {"parameters", schema}}}};
  }

 private:
  std::string mark() { return markers.emplace_back(fmt::format("zq{}x", markers.size())); }
  static std::string id(int number) { return fmt::format("id{:07}", number); }

  void add(char letter) {
    if (letter == 'S' || letter == 'U') {
      messages.push_back({{"role", letter == 'S' ? "system" : "user"}, {"content", mark()}});
    } else if (letter == 'R') {
      messages.push_back({{"role", "tool"}, {"content", mark()}});
      if (results_ < calls_) messages.back()["tool_call_id"] = id(results_++);
    } else {
      messages.push_back({{"role", "assistant"},
                          {"content", letter == 'A' || letter == 'T' ? mark() : ""},
                          {"reasoning_content", kThought}});
      if (letter != 'A' && letter != 'E') add_call(letter == 'X');
      if (letter == 'D') add_call(false);
    }
  }

  void add_call(bool is_broken) {
    const Json arguments = is_broken ? Json(mark()) : Json{{"key", mark()}};
    messages.back()["tool_calls"].push_back(
        {{"id", id(calls_++)}, {"function", {{"name", kFunction}, {"arguments", arguments}}}});
  }

  int calls_ = 0;
  int results_ = 0;
};

using Samples = std::initializer_list<Sample>;

// Each step relies on what the steps before it have settled.
class Prober {
 public:
  Prober(Variant& variant, bool with_tools)
      : variant_(variant), can_(variant.can), with_tools_(with_tools) {}

  void run() {
    const bool with_tools = std::exchange(with_tools_, false);
    settle(can_.string_content, {"U"});
    with_tools_ = with_tools;
    if (with_tools_ && !shows({"U"}) && !adopt(can_.tools_without_system, false, {"U"})) {
      can_.tools = false;
    }
    // A system message that moves to the last question is not in its place.
    settle(can_.system, {"SU", "SUAU"});
    if (!shows({"U"})) {
      can_ = {.tools = !with_tools_ || contains(variant_.source, "tools")};
      return;
    }
    probe_calls();
    probe_call_details();
    probe_order();
    probe_notes();
    if (with_tools_ && can_.tools) probe_tools();
    probe_reasoning();
    for (const Medium medium : {kImage, kSound}) {
      if (!variant_.markers[medium].marker.empty()) probe_media(medium);
    }
  }

 private:
  // Empty if the template fails, leaves a part out, or prints a list of parts as it is.
  std::string render(const Sample& sample) const {
    const RenderInput input{.messages = &sample.messages,
                            .tools = with_tools_ ? &sample.tools : nullptr,
                            .kwargs = &sample.variables,
                            .add_generation_prompt = sample.asks,
                            .special_tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}}};
    try {
      const std::string prompt = adapt_and_render(variant_, input, kMaxProbeSteps).text;
      const bool prints_parts = contains(prompt, "{'type': 'text', 'text': 'zq") ||
                                contains(prompt, R"({"type": "text", "text": "zq)");
      return prints_parts ? "" : prompt;
    } catch (const base::Error&) {
      return "";
    }
  }

  std::size_t count(const Sample& sample, std::string_view part) const {
    const std::string prompt = render(sample);
    std::size_t found = 0;
    for (std::size_t at = prompt.find(part); at != std::string::npos;
         at = prompt.find(part, at + 1))
      ++found;
    return found;
  }

  // Something must stand between two parts, or they read as one.
  bool shows(Samples samples) const {
    return std::ranges::all_of(samples, [this](const Sample& sample) {
      const std::string prompt = render(sample);
      std::size_t from = 0;
      for (const std::string& marker : sample.markers) {
        const std::size_t at = prompt.find(marker);
        if (at == std::string::npos || at < from || at != prompt.rfind(marker)) return false;
        from = at + marker.size() + 1;
      }
      return true;
    });
  }

  // Keeps the value if the samples are shown with it.
  template <typename Ability>
  bool adopt(Ability& ability, Ability value, Samples samples) {
    const Ability before = std::exchange(ability, value);
    if (shows(samples)) return true;
    ability = before;
    return false;
  }

  void settle(bool& ability, Samples samples) {
    if (!shows(samples)) adopt(ability, false, samples);
  }

  bool shows_a_call() {
    const Sample sample = "UCRA";
    // Printed without tojson, an object comes out in Python's spelling.
    return (shows({sample}) || adopt(can_.empty_call_text, false, {sample})) &&
           !contains(render(sample), "{'key'") && opens_later_calls();
  }

  // DeepSeek R1's template opens the first turn with calls, and no later one.
  bool opens_later_calls() const {
    const std::string_view opener = variant_.format.section_open;
    if (opener.empty()) return true;
    const std::size_t first = count("UCR", opener);
    return count("UCRCR", opener) != first || count("U", opener) == first;
  }

  void probe_calls() {
    for (const Abilities::Calls calls :
         {Abilities::Calls::kObjectArguments, Abilities::Calls::kTextArguments,
          Abilities::Calls::kNever}) {
      for (const bool results : {true, false}) {
        can_.calls = calls;
        can_.results = results;
        can_.empty_call_text = true;
        if (shows_a_call()) return;
      }
    }
    can_.calls = Abilities::Calls::kObjectArguments;
    can_.results = true;
  }

  void probe_order() {
    settle(can_.system, {"SUCR"});
    settle(can_.two_users, {"UU"});
    settle(can_.two_answers, {"UAAU", "UACRAU"});
    Sample silent = "UEU";
    silent.messages[1].erase("reasoning_content");
    settle(can_.empty_answer, {"UEU", silent});
    settle(can_.user_after_result, {"UCRU"});
    settle(can_.no_user, {"S", "CRA", "SCR"});
    settle(can_.answer_first, {"AU", "SAU"});
    // Some templates take whatever is first for the user's.
    if (const std::string prompt = render("AU"); !prompt.empty() && prompt == render("UU")) {
      can_.answer_first = false;
    }
  }

  // The first result then comes before the second call.
  static Sample in_two_turns(Sample sample) {
    std::swap(sample.markers[2], sample.markers[3]);
    return sample;
  }

  void probe_call_details() {
    if (can_.calls == Abilities::Calls::kNever) return;
    const Samples with_text = {"UTR", "UTRAU"};
    if (!shows(with_text)) {
      adopt(can_.empty_call_text, false, {"UCRA"});  // or an empty text may get a turn too
      if (!adopt(can_.call_text, CallText::kSpliced, with_text)) {
        adopt(can_.call_text, CallText::kOwnTurn, with_text);
      }
    }
    if (!shows({"UDRR"})) adopt(can_.several_calls, false, {in_two_turns("UDRR")});
    settle(can_.any_arguments, {"UXR"});
    Sample long_id = "UCR";
    long_id.messages[1]["tool_calls"][0]["id"] = long_id.messages[2]["tool_call_id"] =
        "call_0123456789";
    settle(can_.any_id, {long_id});
  }

  // Whether the prompt up to the result stays as it is when the last message is added.
  bool keeps_the_loop(const Sample& longer) const {
    const Sample loop = "UCR";
    const std::string before = render(loop);
    return render(longer).starts_with(before.substr(0, before.find(loop.markers.back())));
  }

  void probe_notes() {
    can_.user_in_loop = can_.user_after_result && keeps_the_loop("UCRU");
    const Samples late = {"UASU", "SUASU", "SSU", "US", "UCRSA"};
    if (!shows(late) || !keeps_the_loop("UCRS") ||
        count("UAS", kFunction) > count("UA", kFunction)) {
      adopt(can_.late_system, false, late);
    }
    if (!can_.results) return;
    settle(can_.lone_results, {"UARAU", "UR", "UCRCRR", can_.several_calls ? "UDRRR" : "UCRR"});

    Sample named = "UCR";
    named.messages.back()["name"] = "zqname";
    const std::string as_role = text::replace_all(render(named), "zqname", "tool");
    const bool shows_name = as_role != render(named);
    can_.result_names = false;
    can_.result_names = !shows_name || as_role != render("UCR");
  }

  void probe_tools() {
    Sample bare = "U";
    bare.tools[0] = {{"function", {{"name", kFunction}}}};
    settle(can_.bare_tools, {bare});
    Sample typed = "U";
    typed.tools[0]["function"]["parameters"]["properties"]["key"].update(
        {{"type", "integer"}, {"enum", {1, 2}}, {"default", 1}});
    settle(can_.any_schema, {typed});
    Sample asked_again = "UAU";
    asked_again.messages[2] = asked_again.messages[0];
    can_.equal_questions = count(asked_again, kFunction) <= count("UAU", kFunction);

    // A result that is made of references has no text for a note to join.
    const bool takes_notes = !(can_.system && can_.late_system && can_.lone_results);
    if (!can_.results || (takes_notes && !can_.user_in_loop)) return;
    Sample loading = "UCR";
    loading.messages.back().update({{"content", ""}, {"tool_references", Json::array({"late"})}});
    Json late = Sample::tool("late");
    late["function"].update({{"description", loading.markers.back()}, {"defer_loading", true}});
    loading.tools.push_back(late);
    can_.tool_references = true;
    can_.tool_references = shows({loading}) && keeps_the_top(loading);
  }

  bool keeps_the_top(const Sample& sample) const {
    const std::string plain = render("UCR");
    return render(sample).starts_with(plain.substr(0, plain.find(sample.markers[1])));
  }

  void probe_media(Medium medium) {
    // In the order of the roles: a conversation, and its message that has the role.
    constexpr std::pair<const char*, int> kPlaces[] = {{"SU", 0}, {"U", 0}, {"UAU", 1}, {"UCR", 2}};
    for (std::size_t role = 0; role < std::size(kPlaces); ++role) {
      Sample sample = kPlaces[role].first;
      Json& content = sample.messages[kPlaces[role].second]["content"];
      const Json text = {{"type", "text"}, {"text", content}};
      const Json file = {{"type", kPartTypes[medium]}, {"file", 0}};
      content = Json::array({text, file});
      adopt(can_.media_parts[medium][role], true, {sample});
    }
  }

  void probe_reasoning() {
    for (const Abilities::Switch& candidate : kSwitches) {
      if (can_.keeps_reasoning || !contains(variant_.source, candidate.name)) continue;
      Sample sample = "UAU";
      sample.variables[std::string(candidate.name)] = candidate.value;
      if (contains(render(sample), kThought)) can_.keeps_reasoning = candidate;
    }
    if (contains(variant_.source, "reasoning_effort")) {
      for (const std::string_view effort : kEfforts) probe_effort(effort);
      probe_effort(kUnknownEffort);
    }
    for (const Abilities::ThinkingSwitch& candidate : kThinkingSwitches) {
      if (contains(variant_.source, candidate.sign) && contains(variant_.source, candidate.name) &&
          !contains(variant_.source, "enable_thinking"))
        can_.thinking = candidate;
    }
    probe_layout();
  }

  void probe_effort(std::string_view effort) {
    Sample sample = "U";
    const bool on = effort != "none";
    sample.variables = {{"enable_thinking", on}, {"thinking", on}, {"reasoning_effort", effort}};
    if (!shows({sample})) can_.refused_efforts.push_back(effort);
  }

  void probe_layout() {
    const OutputFormat& format = variant_.format;
    Sample sample = "UA";
    sample.asks = false;
    // Gemma 4 shows reasoning only before a call.
    const std::string prompt = render(contains(render(sample), kThought) ? sample : "UCR");
    const std::size_t thought = prompt.find(kThought);
    if (thought == std::string::npos || format.think_open.empty()) return;
    const auto space_at = [&](std::size_t at) {
      return prompt.substr(at, prompt.find_first_not_of(" \n", at) - at);
    };
    const std::size_t open = prompt.rfind(format.think_open, thought);
    const std::size_t close = prompt.find(format.think_close, thought);
    if (open == std::string::npos || close == std::string::npos) return;
    can_.reasoning_layout = {space_at(open + format.think_open.size()),
                             space_at(thought + std::string_view(kThought).size()),
                             space_at(close + format.think_close.size())};
  }

  const Variant& variant_;
  Abilities& can_;
  bool with_tools_;
};

}  // namespace

void probe(Variant& variant, bool with_tools) { Prober(variant, with_tools).run(); }

}  // namespace larder::gateway::chat
