#include "services/gateway/text_routes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "services/gateway/api/document.h"
#include "services/gateway/api/openai/conversation.h"
#include "services/gateway/api/prompt.h"
#include "services/gateway/api/sampling.h"
#include "services/gateway/generation/request_error.h"

namespace larder::gateway {
namespace {

api::Start reply_with(api::Document document, std::size_t held_bytes) {
  return [document = std::move(document), held_bytes](const generation::Context& context) mutable {
    if (const auto shortage =
            context.charge.set(held_bytes + api::kReplyBytes, http::Stage::kStarting)) {
      throw generation::RequestError(shortage->status, shortage->message);
    }
    return std::make_unique<api::Document>(std::move(document));
  };
}

// Under each of the keys.
api::Start reply_with_text(std::initializer_list<const char*> keys, std::string_view text) {
  const auto json = std::make_shared<const std::string>(api::quote(text));
  api::Document document;
  char before = '{';
  for (const char* key : keys)
    document.text(fmt::format(R"({}"{}":)", std::exchange(before, ','), key)).text(json);
  document.text("}");
  return reply_with(std::move(document), json->size());
}

// A piece that is not whole characters is a list of its bytes.
std::string token_with_piece(const text::Tokenizer& tokenizer, wire::TokenId id) {
  const std::string_view bytes = tokenizer.bytes(id);
  text::TextDecoder decoder(tokenizer, text::Specials::kShow, text::Position::kContinuation);
  if (decoder.push(id) == bytes)
    return fmt::format(R"({{"id":{},"piece":{}}})", id, api::quote(bytes));
  const std::span numbers(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  return fmt::format(R"({{"id":{},"piece":[{}]}})", id, fmt::join(numbers, ","));
}

}  // namespace

// vLLM's names are `prompt` and `add_special_tokens`, and it adds them unless it is told not to.
api::Start tokenize(const api::Call& call) {
  const api::Field& body = call.body;
  const bool is_vllms = !body["content"] && body["prompt"];
  text::MarkedText content{std::string(*body[is_vllms ? "prompt" : "content"].required().text())};
  if (!body["parse_special"].flag().value_or(true) && !content.text.empty()) {
    content.from_request = {{0, content.text.size()}};
  }
  const bool add_special =
      api::either(body, "add_special", "add_special_tokens").flag().value_or(is_vllms);
  auto ids = generation::tokenize(call.model, content,
                                  add_special ? text::AddSpecial::kYes : text::AddSpecial::kNo);
  const std::size_t count = ids.size();
  const bool with_pieces = body["with_pieces"].flag().value_or(false);
  api::Document document;
  document.text(R"({"tokens":)")
      .list(count,
            [ids = std::move(ids), with_pieces, &tokenizer = call.model.tokenizer](std::size_t i) {
              return with_pieces ? token_with_piece(tokenizer, ids[i]) : std::to_string(ids[i]);
            })
      .text(is_vllms ? fmt::format(R"(,"count":{}}})", count) : "}");
  return reply_with(std::move(document), count * sizeof(wire::TokenId));
}

api::Start detokenize(const api::Call& call) {
  const auto ids = call.body["tokens"].required().token_ids();
  return reply_with_text({"content", "prompt"}, generation::detokenize(call.model, ids));
}

api::Start apply_template(const api::Call& call) {
  api::Chat chat = openai::read_chat(call);
  return reply_with_text({"prompt"}, api::render(call.model, chat).text.text);
}

}  // namespace larder::gateway
