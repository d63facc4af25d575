#include "services/gateway/text_routes.h"

#include "services/gateway/api/document.h"
#include "services/gateway/api/openai/conversation.h"
#include "services/gateway/api/prompt.h"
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

// In slices, since a part is copied on its way to the socket.
api::Start reply_with_text(std::string_view key, std::string_view text) {
  constexpr std::size_t kSliceBytes = api::kPartBytes / 4;
  const std::string json = api::quote(text);
  api::Document document;
  document.text(fmt::format(R"({{"{}":)", key));
  for (std::size_t at = 0; at < json.size(); at += kSliceBytes) {
    document.text(json.substr(at, kSliceBytes));
  }
  document.text("}");
  return reply_with(std::move(document), json.size());
}

}  // namespace

api::Start tokenize(const api::Call& call) {
  const api::Field with_pieces = call.body["with_pieces"];
  if (with_pieces.flag().value_or(false)) with_pieces.refuse("is not supported");
  text::MarkedText content{std::string(*call.body["content"].required().text())};
  if (!call.body["parse_special"].flag().value_or(true) && !content.text.empty()) {
    content.from_request = {{0, content.text.size()}};
  }
  const bool add_special = call.body["add_special"].flag().value_or(false);
  auto ids = generation::tokenize(call.model, content,
                                  add_special ? text::AddSpecial::kYes : text::AddSpecial::kNo);
  const std::size_t count = ids.size();
  api::Document document;
  document.text(R"({"tokens":)")
      .list(count, [ids = std::move(ids)](std::size_t i) { return std::to_string(ids[i]); })
      .text("}");
  return reply_with(std::move(document), count * sizeof(wire::TokenId));
}

api::Start detokenize(const api::Call& call) {
  const auto ids = call.body["tokens"].required().token_ids();
  return reply_with_text("content", generation::detokenize(call.model, ids));
}

api::Start apply_template(const api::Call& call) {
  api::Chat chat = openai::read_chat(call);
  return reply_with_text("prompt", api::render(call.model, chat).text.text);
}

}  // namespace larder::gateway
