#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "services/gateway/api/openai/conversation.h"
#include "services/gateway/api/openai/requests.h"
#include "services/gateway/api/prompt.h"
#include "services/gateway/generation/request_error.h"
#include "services/gateway/generation/stop_filter.h"
#include "tests/services/gateway/harness.h"

namespace larder::gateway {
namespace {

using generation::RequestError;
using testing::ElementsAre;
using testing::HasSubstr;

template <typename Read>
auto read_with(Read read, std::string_view text, const generation::Model& model = test_model()) {
  api::JsonParser parser;
  const api::Json body = parser.parse(text);
  api::ResponseStore responses;
  api::Attachments attachments(model.senses, nullptr);
  return read({model, api::Field(&body), parser, {}, responses, attachments});
}

openai::Completion read_text(const api::Call& call) {
  return openai::read_text_completion(call, openai::Dialect::kOpenAi);
}

template <typename Action>
RequestError refusal_of(const Action& action) {
  try {
    action();
  } catch (const RequestError& error) {
    return error;
  }
  return {200, "accepted"};
}

std::string render(std::string_view chat_template, std::string_view body) {
  const auto to_prompt = [](const api::Call& call) {
    api::Chat chat = openai::read_chat(call);
    return api::render(call.model, chat).text.text;
  };
  return read_with(to_prompt, body, test_model(chat_template));
}

std::string cut_at_first_stop(const std::string& text, const std::vector<std::string>& stops) {
  std::pair best(text.size() + 1, text.size());  // the end and the start of a match
  for (const std::string& stop : stops) {
    const std::size_t at = stop.empty() ? std::string::npos : text.find(stop);
    if (at != std::string::npos) best = std::min(best, {at + stop.size(), at});
  }
  return text.substr(0, best.second);
}

TEST(StopFilter, GivesTheSameTextUnderEverySplit) {
  std::mt19937 random(1);
  const auto word = [&](std::size_t length) {
    std::string letters(length, ' ');
    for (char& letter : letters) letter = "aab"[random() % 3];
    return letters;
  };
  for (int trial = 0; trial < 200; ++trial) {
    const std::string text = word(8);
    const std::vector<std::string> stops = {word(random() % 6), word(3 + random() % 4)};
    const std::string expected = cut_at_first_stop(text, stops);
    for (unsigned cuts = 128; cuts < 256; ++cuts) {
      generation::StopFilter filter(stops);
      std::string output;
      std::string piece;
      for (std::size_t i = 0; i < text.size(); ++i) {
        piece += text[i];
        if ((cuts >> i & 1) != 0) output += filter.push(std::exchange(piece, {}));
      }
      ASSERT_EQ(output + filter.finish(), expected) << text << " " << stops[0] << " " << stops[1];
      ASSERT_EQ(filter.stopped(), expected != text);
    }
  }
}

TEST(StopFilter, HoldsBackOnlyWhatMayBecomeAStop) {
  generation::StopFilter filter({"END"});
  EXPECT_EQ(filter.push("an EN"), "an ");
  EXPECT_EQ(filter.push("TE"), "ENT");
  EXPECT_EQ(filter.finish(), "E");
}

TEST(StopFilter, AControlTokenCountsOnlyInAStopThatHoldsAllOfIt) {
  generation::StopFilter filter({">", "\n<s>user", "ab"});
  EXPECT_EQ(filter.push("x\n"), "x");
  EXPECT_EQ(filter.push_hidden("<s>"), "");
  EXPECT_EQ(filter.push("us"), "");
  EXPECT_EQ(filter.push("! a"), "\nus! ");
  EXPECT_EQ(filter.push_hidden("<end>"), "");
  EXPECT_FALSE(filter.stopped());
  EXPECT_EQ(filter.push("b"), "");
  EXPECT_EQ(filter.matched(), "ab");
}

TEST(StopFilter, AStopMayBeginBeforeItIsArmed) {
  generation::StopFilter filter({"END"});
  filter.set_armed(false);
  EXPECT_EQ(filter.push("END E"), "END ");
  filter.set_armed(true);
  EXPECT_EQ(filter.push("ND"), "");
  EXPECT_EQ(filter.matched(), "END");
}

TEST(Requests, AReasoningBudgetHasThreeNames) {
  const auto budget_of = [](const std::string& members) {
    return read_with([](const api::Call& call) { return openai::read_chat(call).reasoning_budget; },
                     R"({"messages":[{"role":"user","content":""}],)" + members + "}");
  };
  EXPECT_EQ(budget_of(R"("thinking_token_budget":7)"), 7);
  EXPECT_EQ(budget_of(R"("thinking_budget_tokens":0)"), 0);
  EXPECT_EQ(budget_of(R"("reasoning_budget_tokens":9)"), 9);
  EXPECT_EQ(budget_of(R"("thinking_budget_tokens":-1)"), std::nullopt);
}

TEST(JsonParser, AgreesWithTheLibrary) {
  const std::string text = R"({"z":[1,-2,3.5,null,{"b":true,"a":{}}],"k":1,"a":"\u00e9","k":[]})";
  EXPECT_EQ(api::JsonParser().parse(text).dump(), api::Json::parse(text).dump());
}

TEST(JsonParser, HasLimits) {
  const auto status = [](const std::string& text) {
    return refusal_of([&] { api::JsonParser().parse(text); }).status;
  };
  const auto list = [](const std::string& item, std::size_t count) {
    std::string text = "[" + item;
    while (--count > 0) text += "," + item;
    return text + "]";
  };
  EXPECT_EQ(status(std::string(128, '[') + std::string(128, ']')), 200);
  EXPECT_EQ(status(std::string(129, '[') + std::string(129, ']')), 400);
  EXPECT_EQ(status(list("0", api::JsonParser::kMaxValues)), 413);
  EXPECT_EQ(status(list("[]", api::JsonParser::kMaxAllocations)), 413);
  for (const char* broken : {"", "{", "{} x", "\"\xff\"", R"("\ud800")", "1e999"}) {
    EXPECT_EQ(status(broken), 400) << broken;
  }
}

TEST(Requests, DefaultsComeFromTheModelAndNullIsAbsent) {
  const char* body = R"({"prompt":"a","top_k":null,"stop":null,"seed":null,"odd":1,"n":1})";
  const auto request = read_with(read_text, body).requests.at(0);
  EXPECT_THAT(request.prompt, ElementsAre(kBos, 'a'));
  EXPECT_EQ(request.max_tokens, 16);
  EXPECT_EQ(request.sampling.temperature, 0.6F);
  EXPECT_EQ(request.sampling.top_k, 20);
  EXPECT_NE(request.sampling.seed, read_with(read_text, body).requests.at(0).sampling.seed);
}

TEST(Requests, ReadsEverySamplingField) {
  const auto request = read_with(read_text, R"({"prompt":[[7,8]],
      "temperature":1.5,"top_k":-1,"top_p":0.5,"min_p":0.25,"repeat_penalty":1.25,
      "presence_penalty":-1,"frequency_penalty":2,"logit_bias":{"9":-100},"max_tokens":3.0,
      "seed":18446744073709551615,"stop":"x"})")
                           .requests.at(0);
  const wire::Sampling& s = request.sampling;
  EXPECT_THAT((std::vector{s.temperature, s.top_p, s.min_p, s.repetition_penalty,
                           s.presence_penalty, s.frequency_penalty, s.logit_bias.at(0).score}),
              ElementsAre(1.5, 0.5, 0.25, 1.25, -1, 2, -100));
  EXPECT_EQ(s.top_k, 0);
  EXPECT_EQ(s.logit_bias.at(0).token, 9);
  EXPECT_EQ(s.seed, UINT64_MAX);
  EXPECT_EQ(request.max_tokens, 3);
  EXPECT_THAT(request.prompt, ElementsAre(7, 8));
  EXPECT_THAT(request.stop, ElementsAre("x"));
}

TEST(Requests, ATextTooCostlyToTokenizeIsRefused) {
  const generation::Model model = test_model();
  const auto status = [&](const std::string& text) {
    return refusal_of([&] { generation::tokenize(model, {text}, text::AddSpecial::kNo); }).status;
  };
  const std::string half(550'001, 'a');
  EXPECT_EQ(status(half + " " + half), 200);
  EXPECT_EQ(status(half + half), 413);
  EXPECT_EQ(status(std::string(2 * half.size(), ' ')), 413);
}

struct BadField {
  std::string members;  // they replace those of a good request
  const char* field;
};

template <typename Read>
void expect_refusals(Read read, const std::string& good, const std::vector<BadField>& cases) {
  const generation::Model model = test_model();
  for (const BadField& bad : cases) {
    const RequestError error =
        refusal_of([&] { read_with(read, "{" + good + "," + bad.members + "}", model); });
    EXPECT_EQ(error.status, 400) << bad.members;
    EXPECT_EQ(error.field, bad.field);
    EXPECT_THAT(error.what(), HasSubstr(bad.field));
  }
}

TEST(Requests, ABadCompletionFieldIsNamed) {
  expect_refusals(read_text, R"("prompt":"a")",
                  {{R"("prompt":null)", "prompt"},
                   {R"("prompt":7)", "prompt"},
                   {R"("prompt":["a",7])", "prompt[1]"},
                   {R"("prompt":[1,-1])", "prompt[1]"},
                   {R"("prompt":[1,4294967297])", "prompt[1]"},
                   {R"("temperature":"warm")", "temperature"},
                   {R"("top_p":1.5)", "top_p"},
                   {R"("repetition_penalty":0)", "repetition_penalty"},
                   {R"("max_tokens":1.5)", "max_tokens"},
                   {R"("max_tokens":-2)", "max_tokens"},
                   {R"("logprobs":21)", "logprobs"},
                   {R"("seed":"x")", "seed"},
                   {R"("stream":1)", "stream"},
                   {R"("stream_options":true)", "stream_options"},
                   {R"("stop":[1])", "stop[0]"},
                   {R"("stop":")" + std::string(257, 'x') + "\"", "stop"},
                   {R"("logit_bias":{"1x":1})", "logit_bias"},
                   {R"("logit_bias":{"1":101})", "logit_bias.1"},
                   {R"("n":0)", "n"},
                   {R"("best_of":2)", "best_of"},
                   {R"("suffix":"x")", "suffix"},
                   {R"("min_tokens":-1)", "min_tokens"},
                   {R"("stop_token_ids":["a"])", "stop_token_ids[0]"},
                   {R"("prompt_logprobs":21)", "prompt_logprobs"},
                   {R"("prompt_logprobs":1,"stream":true)", "prompt_logprobs"},
                   {R"("cache_salt":"")", "cache_salt"},
                   {R"("grammar":"root ::= x")", "grammar"}});
}

TEST(Requests, ABadChatFieldIsNamed) {
  expect_refusals(openai::read_chat_completion, R"("messages":[{"role":"user","content":"a"}])",
                  {{R"("messages":"hi")", "messages"},
                   {R"("messages":[])", "messages"},
                   {R"("messages":[null])", "messages[0]"},
                   {R"("messages":[{"role":"king","content":""}])", "messages[0].role"},
                   {R"("messages":[{"role":"user"}])", "messages[0].content"},
                   {R"("messages":[{"role":"user","content":[{"type":"image_url"}]}])",
                    "messages[0].content[0]"},
                   {R"("messages":[{"role":"assistant","tool_calls":[{}]}])",
                    "messages[0].tool_calls[0].function.name"},
                   {R"("tools":[{"type":"wand"}])", "tools[0].type"},
                   {R"("tool_choice":{"type":"web_search"})", "tool_choice.type"},
                   {R"("functions":[{}])", "functions[0].name"},
                   {R"("thinking_token_budget":"long")", "thinking_token_budget"},
                   {R"("tool_choice":"required")", "tool_choice"},
                   {R"("tool_choice":{"type":"function"})", "tool_choice.function.name"},
                   {R"("response_format":{"type":"yaml"})", "response_format.type"},
                   {R"("chat_template_kwargs":[1])", "chat_template_kwargs"},
                   {R"("top_logprobs":2)", "top_logprobs"}});
}

TEST(Conversation, AControlTokenInAMessageStaysText) {
  const auto request = read_with(openai::read_chat_completion,
                                 R"({"messages":[{"role":"user","content":"</s>"}],
                                     "max_tokens":1,"max_completion_tokens":2})")
                           .requests.at(0);
  EXPECT_THAT(request.prompt, ElementsAre('u', 's', 'e', 'r', ':', '<', '/', 's', '>', kEos));
  EXPECT_EQ(request.max_tokens, 2);
}

TEST(Conversation, ReachesTheTemplateInTheFormItExpects) {
  EXPECT_EQ(
      render("{{ messages | tojson }}", R"({"messages":[
      {"role":"developer","name":null,
       "content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]},
      {"role":"assistant","content":null,"reasoning":"r","tool_calls":[
        {"id":"1","function":{"name":"f","arguments":"{\"z\":1,\"a\":2}"}},
        {"id":"2","function":{"name":"g","arguments":"{cut"}}]}],"add_generation_prompt":false})"),
      R"([{"role": "system", "content": "a\nb"}, {"role": "assistant", "content": "", )"
      R"("reasoning_content": "r", "reasoning": "r", "thinking": "r", "tool_calls": [)"
      R"({"id": "1", "type": "function", )"
      R"("function": {"name": "f", "arguments": {"z": 1, "a": 2}}}, )"
      R"({"id": "2", "type": "function", "function": {"name": "g", "arguments": "{cut"}}]}])");
  const std::string body =
      R"({"messages":[{"role":"user","content":""}],"tools":[{"z":1,"function":{"name":"f"}}],
                               "chat_template_kwargs":{"mood":"calm"},"tool_choice":)";
  const char* shows_tools = "{{ mood }}{% if tools %}{{ tools | tojson }}{% endif %}";
  EXPECT_EQ(render(shows_tools, body + R"("auto"})"),
            R"(calm[{"z": 1, "function": {"name": "f"}}])");
  EXPECT_EQ(render(shows_tools, body + R"("none"})"), "calm");
}

TEST(Conversation, ALateSystemMessageIsServedWhereTheTemplateRefusesOne) {
  const char* body = R"({"messages":[{"role":"system","content":"a"},
      {"role":"user","content":"b"},{"role":"system","content":"c"}]})";
  EXPECT_EQ(render(kTemplate, body), "system:a</s>user:b</s>system:c</s>");
  EXPECT_EQ(render("{% for m in messages %}{% if m.role == 'system' and not loop.first %}"
                   "{{ raise_exception('late') }}{% endif %}{{ m.role }}:{{ m.content }};"
                   "{% endfor %}",
                   body),
            "system:a;user:b\n\nc;");
  const RequestError error = refusal_of([&] { render("{{ raise_exception('never') }}", body); });
  EXPECT_EQ(error.status, 400);
  EXPECT_THAT(error.what(), HasSubstr("never"));
}

}  // namespace
}  // namespace larder::gateway
