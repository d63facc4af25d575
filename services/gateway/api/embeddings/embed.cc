#include <fmt/compile.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <ranges>

#include "services/gateway/api/base64.h"
#include "services/gateway/api/embeddings/reply.h"
#include "services/gateway/api/embeddings/routes.h"
#include "services/gateway/api/ollama/wording.h"
#include "services/gateway/api/openai/errors.h"

namespace larder::gateway::embeddings {
namespace {

static_assert(std::endian::native == std::endian::little);  // as base64's floats are

std::string read_prompt(const api::Call& call) {
  const families::Purpose& purpose = call.model.purpose;
  const api::Field name = call.body["prompt_name"];
  if (!name) return purpose.default_prompt;
  const auto found = purpose.prompts.find(*name.text());
  if (found != purpose.prompts.end()) return found->second;
  if (purpose.prompts.empty()) name.refuse("is given, but this model declares no prompts");
  name.refuse(
      fmt::format("must be one of: {}", fmt::join(std::views::keys(purpose.prompts), ", ")));
}

// A text, or a list of texts; or a list of token ids, or of such lists.
PooledBatch::Request read_texts(const api::Call& call, const api::Field& input) {
  require_task(call.model, families::Task::kEmbedding);
  PooledInputs inputs = PooledInputs::to_embed(call.model, read_prompt(call));
  const auto add = [&inputs](const api::Field& one) {
    one.required().is_list() ? inputs.add_tokens(one.token_ids()) : inputs.add_text(*one.text());
  };
  if (input.is_list() &&
      (input.list_size() == 0 || input.at(0).is_text() || input.at(0).is_list())) {
    for (const api::Field& item : read_items(input)) add(item);
  } else if (input) {
    add(input);
  }
  PooledBatch::Request request = read_batch(call, std::move(inputs), input);
  request.dimensions = call.body["dimensions"].integer(1, INT32_MAX);
  return request;
}

// Each has the fewest digits that read back as the same float.
std::string as_numbers(std::span<const float> vector) {
  fmt::memory_buffer text;
  for (const float value : vector)
    fmt::format_to(fmt::appender(text), FMT_COMPILE("{}{}"), text.size() == 0 ? '[' : ',', value);
  return fmt::to_string(text) + ']';
}

std::string as_base64(std::span<const float> vector) {
  return '"' +
         api::encode_base64({reinterpret_cast<const char*>(vector.data()), vector.size_bytes()}) +
         '"';
}

}  // namespace

api::Start create_embeddings(const api::Call& call) {
  const api::Field input = call.body["input"], format = call.body["encoding_format"];
  PooledBatch::Request request = read_texts(call, input);
  if (request.inputs.size() == 0) input.required().refuse("must not be an empty list");
  request.normalises = call.model.purpose.normalises;
  if (format && format.text() != "float" && format.text() != "base64")
    format.refuse("must be float or base64");
  const auto word = [&model = call.model, encode = format.text() == "base64"
                                                       ? as_base64
                                                       : as_numbers](const PooledBatch& batch) {
    api::Document document;
    document.text(R"({"object":"list","data":)")
        .list(batch.size(),
              [&batch, encode](std::size_t i) {
                return fmt::format(R"({{"object":"embedding","index":{},"embedding":{}}})", i,
                                   encode(batch.result(i)));
              })
        .text(fmt::format(R"(,"model":{0},"usage":{{"prompt_tokens":{1},"total_tokens":{1}}}}})",
                          api::quote(model.name), batch.tokens()));
    return document;
  };
  return reply(call.model, std::move(request), word, openai::error_json);
}

// Ollama normalises here, whatever the model; and without an input it only loads the model.
api::Start embed_as_ollama(const api::Call& call) {
  const api::Field input = call.body["input"];
  PooledBatch::Request request =
      read_texts(call, input.is_text() && input.text() == "" ? api::Field(nullptr) : input);
  request.normalises = true;
  const auto word = [&model = call.model](const PooledBatch& batch) {
    api::Document document;
    document.text(fmt::format(R"({{"model":{},"embeddings":)", api::quote(model.name)))
        .list(batch.size(), [&batch](std::size_t i) { return as_numbers(batch.result(i)); })
        .text(fmt::format(R"(,"total_duration":{},"load_duration":0,"prompt_eval_count":{}}})",
                          batch.duration().count(), batch.tokens()));
    return document;
  };
  return reply(call.model, std::move(request), word, ollama::error_json);
}

// And here it never does.
api::Start embed_one_as_ollama(const api::Call& call) {
  const api::Field prompt = call.body["prompt"];
  const auto word = [](const PooledBatch& batch) {
    api::Document document;
    document.text(fmt::format(R"({{"embedding":{}}})",
                              batch.size() > 0 ? as_numbers(batch.result(0)) : "[]"));
    return document;
  };
  return reply(call.model,
               read_texts(call, prompt.text().value_or("").empty() ? api::Field(nullptr) : prompt),
               word, ollama::error_json);
}

}  // namespace larder::gateway::embeddings
