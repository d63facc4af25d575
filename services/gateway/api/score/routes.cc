#include "services/gateway/api/score/routes.h"

#include <map>

#include "services/gateway/api/openai/conversation.h"
#include "services/gateway/api/prompt.h"
#include "services/gateway/api/sampling.h"
#include "services/gateway/api/score/reply.h"
#include "services/gateway/generation/spans.h"

namespace larder::gateway::score {
namespace {

using api::Field;

constexpr std::size_t kMaxChoices = 1024;
constexpr std::size_t kMaxChoiceTokens = 65536;  // of all together

// What stands between the prompt's tokens and a choice. A vocabulary has a word's space in the
// word's own token, so a prompt's last space is better left to the choice.
enum class Joint { kNothing, kSpace, kSpaceUnlessGiven };

Joint take_last_space(text::MarkedText& prompt) {
  if (prompt.text.size() < 2 || prompt.text.back() != ' ') return Joint::kNothing;
  prompt.text.pop_back();
  std::vector<text::ByteSpan>& spans = prompt.from_request;
  if (!spans.empty()) spans.back().end = std::min(spans.back().end, prompt.text.size());
  if (!spans.empty() && spans.back().begin == spans.back().end) spans.pop_back();
  return Joint::kSpace;
}

// Some templates end their generation prompt with "Assistant:", and write "Assistant: Yes".
bool puts_space_before_answer(const api::Call& call, const api::Chat& asked) try {
  constexpr std::string_view kAnswer = "Xylophone";
  api::Chat chat{.attachments = call.attachments,
                 .variables = asked.variables,
                 .add_generation_prompt = false};
  chat.messages.push_back({{"role", "user"}, {"content", "?"}});
  chat.messages.push_back({{"role", "assistant"}, {"content", kAnswer}});
  const std::string text = api::render(call.model, chat).text.text;
  const std::size_t at = text.rfind(kAnswer);
  return at != std::string::npos && at > 0 && text[at - 1] == ' ';
} catch (const generation::RequestError&) {
  return false;
}

// The choices are answers, so there is no reasoning before them, and a block that the template
// opens for it is closed.
Joint read_messages(const api::Call& call, generation::Request& request) {
  api::Chat chat = openai::read_chat(call);
  const bool opens_answer = chat.add_generation_prompt && !chat.continues;
  if (opens_answer) {
    chat.set_thinking(false);
    chat.messages.push_back({{"role", "assistant"}, {"content", ""}});
    chat.continues = true;
  }
  chat::RenderedPrompt prompt = api::render(call.model, chat).text;
  const std::string_view close = call.model.format().think_close;
  if (opens_answer && !close.empty() && prompt.text.ends_with(close))
    prompt.text += call.model.chat_template->reasoning_layout().after_close;
  Joint joint = take_last_space(prompt);
  if (joint == Joint::kNothing && opens_answer && puts_space_before_answer(call, chat))
    joint = Joint::kSpaceUnlessGiven;
  auto [tokens, media] =
      generation::tokenize_with_spans(call.model, prompt, call.attachments.all());
  request.prompt = std::move(tokens);
  request.media = std::move(media);
  return joint;
}

Joint read_prompt(const api::Call& call, generation::Request& request) {
  const Field prompt = call.body["prompt"];
  call.attachments.check();  // for the limit on text
  if (!prompt.is_text()) {
    if (!prompt.is_list()) prompt.refuse("must be a string or a list of token ids");
    request.prompt = prompt.token_ids();
    return Joint::kNothing;
  }
  text::MarkedText text{std::string(*prompt.text())};
  const Joint joint = take_last_space(text);
  request.prompt = generation::tokenize(call.model, text, text::AddSpecial::kYes);
  return joint;
}

std::vector<Choice> read_choices(const api::Call& call, Joint joint) {
  const Field listed = call.body["choices"];
  std::vector<Choice> choices;
  std::map<std::vector<wire::TokenId>, std::size_t> seen;
  std::size_t total = 0;
  for (const Field& field : listed.items()) {
    const std::string_view given = *field.text();
    if (given.empty()) field.refuse("must not be empty");
    const bool spaced =
        joint == Joint::kSpace || (joint == Joint::kSpaceUnlessGiven && !given.starts_with(' '));
    text::MarkedText text{fmt::format("{}{}", spaced ? " " : "", given)};
    text.from_request = {{0, text.text.size()}};
    std::vector<wire::TokenId> tokens = generation::tokenize(
        call.model, text, text::AddSpecial::kNo, text::Position::kContinuation);
    if (tokens.empty()) field.refuse("has no tokens in this model's vocabulary");
    total += tokens.size();
    if (total > kMaxChoiceTokens)
      listed.refuse(fmt::format("has more than {} tokens in all", kMaxChoiceTokens));
    if (const auto [twin, is_new] = seen.emplace(tokens, choices.size()); !is_new)
      field.refuse(fmt::format("is the same as 'choices[{}]'", twin->second));
    choices.push_back({std::string(given), std::move(tokens)});
  }
  return choices;
}

}  // namespace

api::Start score_choices(const api::Call& call) {
  const Field& body = call.body;
  body.refuse_any({"stream"});
  const bool has_messages = static_cast<bool>(body["messages"]);
  if (has_messages == static_cast<bool>(body["prompt"]))
    body.refuse("must have either 'prompt' or 'messages'");
  const std::size_t count = body["choices"].required().list_size();
  if (count == 0 || count > kMaxChoices)
    body["choices"].refuse(fmt::format("must hold 1 to {} strings", kMaxChoices));

  const generation::Request usual = api::read_generation(call, Field(nullptr));
  Question question{.request = {.prompt_field = has_messages ? "messages" : "prompt",
                                .cache_salt = usual.cache_salt,
                                .dials = usual.dials}};
  const Joint joint = (has_messages ? read_messages : read_prompt)(call, question.request);
  if (question.request.prompt.empty()) body[question.request.prompt_field].refuse("has no tokens");
  question.choices = read_choices(call, joint);
  return [&model = call.model,
          question = std::move(question)](const generation::Context& context) mutable {
    return make_reply(model, std::move(question), context);
  };
}

}  // namespace larder::gateway::score
