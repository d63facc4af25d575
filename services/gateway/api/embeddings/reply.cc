#include "services/gateway/api/embeddings/reply.h"

#include <fmt/format.h>

#include "services/gateway/api/sampling.h"

namespace larder::gateway::embeddings {
namespace {

constexpr std::size_t kMostInputs = 2048;  // as at OpenAI

class BatchReply : public http::Reply {
 public:
  BatchReply(const generation::Model& model, PooledBatch::Request request,
             const generation::Context& context, Word word, api::WordError word_error)
      : batch_(std::move(request), model, context),
        word_(std::move(word)),
        word_error_(word_error) {}

  std::optional<http::Part> poll() override {
    if (!batch_.has_ended()) return std::nullopt;
    if (const auto& error = batch_.error())
      return http::Part{api::error_head(*error), word_error_(*error)};
    if (!document_) document_ = word_(batch_);
    return document_->poll();
  }

 private:
  PooledBatch batch_;
  Word word_;
  api::WordError word_error_;
  std::optional<api::Document> document_;
};

}  // namespace

std::vector<api::Field> read_items(const api::Field& list) {
  if (list.list_size() > kMostInputs)
    list.refuse(fmt::format("has {} items, and the limit is {}", list.list_size(), kMostInputs));
  return list.items();
}

PooledBatch::Request read_batch(const api::Call& call, PooledInputs inputs,
                                const api::Field& source) {
  inputs.field = source.name();
  inputs.may_cut = call.body["truncate"].flag().value_or(true);
  return {.inputs = std::move(inputs),
          .cache_salt = api::read_cache_salt(call.body["cache_salt"], call.tenant),
          .part_bytes = api::kReplyBytes};
}

api::Start reply(const generation::Model& model, PooledBatch::Request request, Word word,
                 api::WordError word_error) {
  return [&model, request = std::move(request), word = std::move(word),
          word_error](const generation::Context& context) mutable -> std::unique_ptr<http::Reply> {
    return std::make_unique<BatchReply>(model, std::move(request), context, std::move(word),
                                        word_error);
  };
}

}  // namespace larder::gateway::embeddings
