#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "services/gateway/api/embeddings/reply.h"
#include "services/gateway/api/embeddings/routes.h"
#include "services/gateway/api/openai/errors.h"

namespace larder::gateway::embeddings {
namespace {

// Of equal scores, the earlier document's comes first.
std::vector<std::size_t> best_first(const PooledBatch& batch) {
  std::vector<std::size_t> order(batch.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&batch](std::size_t i) { return batch.result(i).front(); });
  return order;
}

}  // namespace

api::Start rerank(const api::Call& call) {
  const api::Field& body = call.body;
  require_task(call.model, families::Task::kReranking);
  PooledInputs inputs = PooledInputs::to_rank(call.model, *body["query"].required().text(),
                                              body["instruction"].text());
  const bool returns_documents = body["return_documents"].flag().value_or(false);
  const auto documents = std::make_shared<std::vector<std::string>>();
  std::size_t document_bytes = 0;
  for (const api::Field& item : read_items(body["documents"].required())) {
    const std::string_view text = *(item.is_text() ? item : item["text"]).required().text();
    inputs.add_text(text);
    if (returns_documents)
      document_bytes += sizeof(std::string) + documents->emplace_back(text).size();
  }
  // To vLLM's clients, zero means all.
  const std::int64_t top_n = body["top_n"].integer(0, INT32_MAX).value_or(0);
  const std::size_t count = std::min<std::size_t>(inputs.size(), top_n > 0 ? top_n : INT32_MAX);
  PooledBatch::Request request = read_batch(call, std::move(inputs), body["documents"]);
  request.reply_bytes = document_bytes + std::min(document_bytes, api::kReplyBytes);

  const auto word = [&model = call.model, documents, count](const PooledBatch& batch) {
    const auto result = [&batch, documents, order = best_first(batch)](std::size_t rank) {
      const std::size_t i = order[rank];
      return fmt::format(R"({{"index":{},"relevance_score":{}{}}})", i, batch.result(i).front(),
                         documents->empty() ? ""
                                            : fmt::format(R"(,"document":{{"text":{}}})",
                                                          api::quote((*documents)[i])));
    };
    api::Document document;
    document.text(R"({"object":"list","results":)")
        .list(count, result)
        .text(fmt::format(R"(,"model":{0},"usage":{{"prompt_tokens":{1},"total_tokens":{1}}}}})",
                          api::quote(model.name), batch.tokens()));
    return document;
  };
  return reply(call.model, std::move(request), word, openai::error_json);
}

}  // namespace larder::gateway::embeddings
