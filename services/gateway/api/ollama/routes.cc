#include "services/gateway/api/ollama/routes.h"

#include "services/gateway/api/ask.h"
#include "services/gateway/api/ollama/conversation.h"
#include "services/gateway/api/ollama/wording.h"
#include "services/gateway/api/sampling.h"

namespace larder::gateway::ollama {
namespace {

using api::Field;
using generation::Request;

constexpr std::size_t kMostEchoedNameBytes = 256;
// A prompt's token that the reply gives back: its id, and its digits in a last line and on the
// socket.
constexpr std::size_t kContextBytesPerToken = 24;

Form read_form(const api::Call& call, bool is_chat) {
  const Field& body = call.body;
  body.refuse_any({"_debug_render_only"});
  const std::string_view name = body["model"].text().value_or("");
  const bool echoes = !name.empty() && name.size() <= kMostEchoedNameBytes;
  Form form{echoes ? std::string(name) : call.model.name, is_chat};
  const auto alternatives = body["top_logprobs"].integer(0, wire::kMaxTopLogprobs);
  if (body["logprobs"].flag().value_or(false)) form.logprobs = alternatives.value_or(0);
  return form;
}

// Those that concern loading, such as num_ctx, are the server's settings here.
Request read_options(const api::Call& call) {
  const Field options = call.body["options"].object();
  api::Call within = call;
  within.body = options;
  Request request = api::read_generation(within, options["stop"]);
  request.reading.streamed = call.body["stream"].flag().value_or(true);
  if (const auto limit = options["num_predict"].integer(INT32_MIN, INT32_MAX))
    request.max_tokens = *limit > 0 ? *limit : UINT32_MAX;
  if (options["repeat_last_n"].integer(-1, INT32_MAX) == 0) {
    request.sampling.repetition_penalty = 1;
    request.sampling.presence_penalty = request.sampling.frequency_penalty = 0;
  }
  if (options["typical_p"].number(0, 100).value_or(1) < 1)
    options["typical_p"].refuse("is supported only as 1");
  return request;
}

// A number of seconds, or a text such as "0s".
bool is_zero_duration(const Field& field) {
  if (!field.is_text()) return field && *field.json() == 0;
  return field.text()->starts_with('0') &&
         field.text()->find_first_of("123456789") == std::string_view::npos;
}

// The gateway has loaded the model by the time that a route runs.
api::Start load_only(const Form& form) {
  return [form](const generation::Context& context) {
    if (!context.compute.status())
      throw generation::RequestError(503, "the model is not ready; see /status");
    return http::whole_reply(loaded_json(form));
  };
}

api::Start start(const generation::Model& model, Request request, Form form) {
  request.top_logprobs = form.logprobs;
  request.reading.keeps_tokens = form.logprobs || form.context;
  if (form.context) request.reply_bytes += form.context->size() * kContextBytesPerToken;
  const auto word = [&model, form = std::move(form)](const std::string& /*id*/) {
    return make_wording(model, form);
  };
  return api::answer(model, {std::move(request)}, word, error_json);
}

void refuse_beside(const Field& body, std::string_view reason) {
  for (const char* key : {"system", "images", "context"}) {
    const Field field = body[key];
    if (field && !field.json()->empty() && *field.json() != "")
      field.refuse(fmt::format("cannot be used {}", reason));
  }
}

// An earlier reply's `context` goes before the prompt, in the place of its BOS.
void prepend_context(const api::Call& call, Request& request) {
  const Field context = call.body["context"];
  if (context.list_size() == 0) return;
  if (request.media) context.refuse("cannot be combined with 'images'; use /api/chat");
  std::vector<wire::TokenId> tokens = context.token_ids();
  const std::optional<text::NamedToken>& bos = call.model.tokenizer.named().bos;
  const bool has_bos = bos && !request.prompt.empty() && request.prompt.front() == bos->id;
  tokens.insert(tokens.end(), request.prompt.begin() + (has_bos ? 1 : 0), request.prompt.end());
  request.prompt = std::move(tokens);
}

}  // namespace

void refuse_unloading(const Field& body) {
  if (is_zero_duration(body["keep_alive"]) && body["prompt"].text().value_or("").empty() &&
      (!body["messages"] || body["messages"].list_size() == 0)) {
    body["keep_alive"].refuse(
        "cannot unload a model: Larder does that when another model needs the memory");
  }
}

api::Start complete_chat(const api::Call& call) {
  Form form = read_form(call, true);
  if (call.body["messages"].list_size() == 0) return load_only(form);
  Request request = read_options(call);
  request.prompt_field = "messages";
  api::ask(call.model, read_chat(call), request);
  return start(call.model, std::move(request), std::move(form));
}

api::Start complete_text(const api::Call& call) {
  const Field& body = call.body;
  Form form = read_form(call, false);
  const std::string prompt(body["prompt"].text().value_or(""));
  const std::string_view suffix = body["suffix"].text().value_or("");
  if (prompt.empty() && suffix.empty() && body["images"].list_size() == 0) return load_only(form);
  if (!body["template"].text().value_or("").empty())
    body["template"].refuse("is not supported; write the whole prompt, and set 'raw'");
  Request request = read_options(call);
  request.prompt_field = "prompt";

  const bool is_raw = body["raw"].flag().value_or(false);
  if (!is_raw && suffix.empty() && !call.model.template_source.empty()) {
    api::ask(call.model, read_single_turn(call), request);
    prepend_context(call, request);
    if (!request.media) form.context = request.prompt;
    return start(call.model, std::move(request), std::move(form));
  }
  refuse_beside(body, is_raw           ? "with 'raw'"
                      : suffix.empty() ? "with a model that has no chat template"
                                       : "with 'suffix'");
  call.attachments.check();  // for the limit on text
  request.grammar = api::text_grammar(read_shape(body));
  if (suffix.empty()) {
    request.prompt = generation::tokenize(call.model, {prompt}, text::AddSpecial::kYes);
  } else {
    if (is_raw) body["suffix"].refuse("cannot be used with 'raw'");
    api::ask_for_middle(call, {prompt, suffix}, body["suffix"], 400, request);
  }
  return start(call.model, std::move(request), std::move(form));
}

}  // namespace larder::gateway::ollama
