#include "services/gateway/api/openai/requests.h"

#include <algorithm>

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
  body.refuse_any({"audio", "chat_template"});
  for (const Field& modality : body["modalities"].items()) {
    if (modality.text() != "text") body["modalities"].refuse("may hold only 'text'");
  }
}

Form read_form(const Field& body) {
  refuse_unsupported(body);
  Form form{
      .stream = body["stream"].flag().value_or(false),
      .include_usage = body["stream_options"]["include_usage"].flag().value_or(false),
      .prompt_logprobs = body["prompt_logprobs"].integer(0, wire::kMaxTopLogprobs),
      .token_ids = api::either(body, "return_token_ids", "return_tokens").flag().value_or(false),
      .progress = body["return_progress"].flag().value_or(false),
      .choices_each = static_cast<std::size_t>(body["n"].integer(1, kMaxChoices).value_or(1))};
  if (form.stream && form.prompt_logprobs) body["prompt_logprobs"].refuse("cannot be streamed");
  return form;
}

Form read_text_form(const Field& body, Dialect dialect) {
  Form form = read_form(body);
  form.dialect = dialect;
  form.echo = body["echo"].flag().value_or(false);
  form.logprobs = body["logprobs"].integer(0, wire::kMaxTopLogprobs);
  if (dialect == Dialect::kOpenAi || form.logprobs) return form;
  if (const auto count = body["n_probs"].integer(0, wire::kMaxTopLogprobs); count > 0)
    form.logprobs = count;
  return form;
}

// All but the prompt.
Request read_text_request(const api::Call& call, Dialect dialect) {
  constexpr std::uint32_t kOpenAiMaxTokens = 16;
  Request request = api::read_generation(call, call.body["stop"]);
  request.max_tokens = api::read_limit(api::either(call.body, "max_tokens", "n_predict"));
  if (!request.max_tokens && dialect == Dialect::kOpenAi)
    request.max_tokens = call.model.default_max_tokens.value_or(kOpenAiMaxTokens);
  request.prompt_field = "prompt";
  request.grammar = api::text_grammar(api::read_format(call.body));
  return request;
}

void read_prompt(const api::Call& call, const Field& prompt, Request& request) {
  const Field suffix = call.body["suffix"];
  if (const std::string_view after = suffix.text().value_or(""); !after.empty()) {
    if (!prompt.is_text()) suffix.refuse("needs a prompt that is text");
    api::ask_for_middle(call, {std::string(*prompt.text()), after}, suffix, 400, request);
  } else if (prompt.is_text()) {
    request.prompt =
        generation::tokenize(call.model, {std::string(*prompt.text())}, text::AddSpecial::kYes);
  } else {
    request.prompt = prompt.token_ids();
  }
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
      Request& request = requests.emplace_back(prompt);
      request.sampling.seed += i;
      request.top_logprobs = form.logprobs;
      // A chat's reply has them once.
      if (i == 0 || !form.chat) request.prompt_logprobs = form.prompt_logprobs;
      request.reading.keeps_tokens = form.logprobs || form.token_ids || request.prompt_logprobs;
    }
  }
  return {std::move(requests), form};
}

}  // namespace

Completion read_text_completion(const api::Call& call, Dialect dialect) {
  const Form form = read_text_form(call.body, dialect);
  const Request shared = read_text_request(call, dialect);
  std::vector<Request> requests;
  std::size_t bytes = 0;
  for (const Field& prompt : list_prompts(call.body["prompt"].required())) {
    Request& request = requests.emplace_back(shared);
    read_prompt(call, prompt, request);
    if (form.echo)
      request.echo = prompt.is_text() ? std::string(*prompt.text())
                                      : generation::detokenize(call.model, request.prompt);
    bytes += requests.size() > 1 ? copied_bytes(request) : 0;
    if (bytes > kMaxCopiedBytes) call.body["prompt"].refuse("holds too much for one request");
  }
  return multiply(call, requests, form);
}

// `prompt` is the start of the line that is being written.
Completion read_infill(const api::Call& call) {
  const Field& body = call.body;
  const Form form = read_text_form(body, Dialect::kLlamaCpp);
  Request request = read_text_request(call, Dialect::kLlamaCpp);
  request.prompt_field = "input_prefix";
  generation::Infill infill{std::string(*body["input_prefix"].required().text()),
                            *body["input_suffix"].required().text()};
  infill.prefix += body["prompt"].text().value_or("");
  for (const Field& file : body["input_extra"].items())
    infill.other_files.push_back(
        {file["filename"].text().value_or("tmp"), *file["text"].required().text()});
  api::ask_for_middle(call, infill, body["input_suffix"], 501, request);
  return multiply(call, {std::move(request)}, form);
}

Completion read_chat_completion(const api::Call& call) {
  Form form = read_form(call.body);
  call.body.refuse_any({"suffix"});
  Request request = api::read_generation(call, call.body["stop"]);
  request.max_tokens =
      api::read_limit(api::either(call.body, "max_completion_tokens", "max_tokens"));
  form.chat = true;
  const Field top = call.body["top_logprobs"];
  const std::int64_t alternatives = top.integer(0, wire::kMaxTopLogprobs).value_or(0);
  if (call.body["logprobs"].flag().value_or(false)) form.logprobs = alternatives;
  if (!form.logprobs && alternatives > 0) top.refuse("needs 'logprobs' to be true");
  request.prompt_field = "messages";
  api::ask(call.model, read_chat(call), request);
  form.calls = read_call_form(call.body);
  request.reply_bytes += form.calls.held_bytes();
  return multiply(call, {std::move(request)}, form);
}

}  // namespace larder::gateway::openai
