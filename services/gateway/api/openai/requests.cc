#include "services/gateway/api/openai/requests.h"

#include "services/gateway/api/ask.h"
#include "services/gateway/api/openai/conversation.h"
#include "services/gateway/api/sampling.h"

namespace larder::gateway::openai {
namespace {

using api::Field;
using generation::Request;

constexpr std::size_t kMaxChoices = 128;
// Of all choices together, which bounds the memory that they take before they are charged.
constexpr std::size_t kMaxCopiedBytes = 32 << 20;

// Ignoring one of these would give an answer other than the one that was asked for.
void refuse_unsupported(const Field& body) {
  if (body["best_of"].integer(1, kMaxChoices) > body["n"].integer(1, kMaxChoices).value_or(1))
    body["best_of"].refuse("is supported only as 'n'");
  body.refuse_any({"suffix", "audio", "functions", "chat_template"});
  // These ask for something even as 0, or as an empty object.
  for (const char* key : {"prompt_logprobs", "web_search_options"}) {
    if (body[key]) body[key].refuse("is not supported");
  }
  for (const Field& modality : body["modalities"].items()) {
    if (modality.text() != "text") body["modalities"].refuse("may hold only 'text'");
  }
}

Form read_form(const Field& body) {
  refuse_unsupported(body);
  return {.stream = body["stream"].flag().value_or(false),
          .include_usage = body["stream_options"]["include_usage"].flag().value_or(false),
          .token_ids = body["return_token_ids"].flag().value_or(false),
          .progress = body["return_progress"].flag().value_or(false),
          .choices_each = static_cast<std::size_t>(body["n"].integer(1, kMaxChoices).value_or(1))};
}

std::vector<Field> list_prompts(const Field& prompt) {
  if (!prompt.is_text() && !prompt.is_list())
    prompt.refuse("must be a string or a list of token ids");
  if (prompt.is_text() || (!prompt.at(0).is_text() && !prompt.at(0).is_list())) return {prompt};
  if (prompt.list_size() > kMaxChoices)
    prompt.refuse(fmt::format("holds more than {} prompts", kMaxChoices));
  return prompt.items();
}

std::size_t copied_bytes(const Request& request) {
  return fixed_bytes(request) + (request.echo ? request.echo->size() : 0);
}

// Each further choice for a prompt has the next seed.
Completion multiply(const api::Call& call, const std::vector<Request>& prompts, const Form& form) {
  std::vector<Request> requests;
  std::size_t bytes = 0;
  for (const Request& prompt : prompts) {
    for (std::size_t i = 0; i < form.choices_each; ++i) {
      bytes += i > 0 ? copied_bytes(prompt) : 0;
      if (requests.size() == kMaxChoices || bytes > kMaxCopiedBytes)
        call.body["n"].refuse("asks for too many choices for these prompts");
      requests.push_back(prompt);
      requests.back().sampling.seed += i;
      requests.back().reading.keeps_tokens = form.logprobs || form.token_ids;
    }
  }
  return {std::move(requests), form};
}

}  // namespace

Completion read_text_completion(const api::Call& call) {
  constexpr std::uint32_t kOpenAiMaxTokens = 16;
  Form form = read_form(call.body);
  Request shared = api::read_generation(call, call.body["stop"]);
  shared.max_tokens = api::read_limit(call.body["max_tokens"])
                          .value_or(call.model.default_max_tokens.value_or(kOpenAiMaxTokens));
  shared.top_logprobs = call.body["logprobs"].integer(0, wire::kMaxTopLogprobs);
  shared.prompt_field = "prompt";
  shared.grammar = api::text_grammar(call);
  form.logprobs = shared.top_logprobs.has_value();
  const bool echo = call.body["echo"].flag().value_or(false);
  std::vector<Request> requests;
  std::size_t bytes = 0;
  for (const Field& prompt : list_prompts(call.body["prompt"].required())) {
    Request& request = requests.emplace_back(shared);
    request.prompt = prompt.is_text()
                         ? generation::tokenize(call.model, {std::string(*prompt.text())},
                                                text::AddSpecial::kYes)
                         : prompt.token_ids();
    if (echo)
      request.echo = prompt.is_text() ? std::string(*prompt.text())
                                      : generation::detokenize(call.model, request.prompt);
    bytes += requests.size() > 1 ? copied_bytes(request) : 0;
    if (bytes > kMaxCopiedBytes) call.body["prompt"].refuse("holds too much for one request");
  }
  return multiply(call, requests, form);
}

Completion read_chat_completion(const api::Call& call) {
  Form form = read_form(call.body);
  Request request = api::read_generation(call, call.body["stop"]);
  request.max_tokens =
      api::read_limit(api::either(call.body, "max_completion_tokens", "max_tokens"));
  form.chat = true;
  form.logprobs = call.body["logprobs"].flag().value_or(false);
  const Field top = call.body["top_logprobs"];
  const std::int64_t alternatives = top.integer(0, wire::kMaxTopLogprobs).value_or(0);
  if (!form.logprobs && alternatives > 0) top.refuse("needs 'logprobs' to be true");
  if (form.logprobs) request.top_logprobs = alternatives;
  request.prompt_field = "messages";
  api::ask(call.model, read_chat(call), request);
  return multiply(call, {std::move(request)}, form);
}

}  // namespace larder::gateway::openai
