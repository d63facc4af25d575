#include "services/gateway/generation/pooled_batch.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "shared/base/log.h"

namespace larder::gateway::generation {
namespace {

// With compute at a time: enough to fill a step, and the next one while that one's results travel.
constexpr std::size_t kMostSentInputs = 128;  // of all the calls together
constexpr std::size_t kLeastShare = 2;
constexpr std::size_t kEnoughSentTokens = 2048;
// Of a result as JSON, at most.
constexpr std::size_t kTextBytesEach = 512, kTextBytesPerNumber = 16;

}  // namespace

PooledBatch::PooledBatch(Request request, const Model& model, Context context)
    : request_(std::move(request)), context_(std::move(context)) {
  const std::optional<wire::ComputeStatus>& compute = context_.compute.status();
  if (!compute) throw RequestError(503, "the model is not ready; see /status");
  context_tokens_ = compute->context;
  total_tokens_ = request_.inputs.check(*compute);
  if (request_.dimensions > compute->hidden) {
    throw RequestError(400,
                       fmt::format("'dimensions' is {}, but this model's embeddings have only {}",
                                   *request_.dimensions, compute->hidden),
                       "dimensions");
  }
  if (model.purpose.task == families::Task::kEmbedding)
    width_ = request_.dimensions.value_or(compute->hidden);
  const std::size_t bytes =
      request_.reply_bytes +
      std::min(request_.part_bytes, size() * (kTextBytesEach + width_ * kTextBytesPerNumber)) +
      request_.inputs.held_bytes() + size() * width_ * sizeof(float) +
      std::min(size(), kMostSentInputs) * sizeof(wire::Generate) +
      std::min(total_tokens_, kEnoughSentTokens + context_tokens_) * sizeof(wire::TokenId);
  if (const auto shortage = context_.charge.set(bytes, http::Stage::kStarting, true)) {
    if (shortage->status != 400) throw RequestError(shortage->status, shortage->message);
    throw RequestError(400,
                       fmt::format("these {} inputs and their results need more memory than a "
                                   "request may hold; send fewer at a time",
                                   size()),
                       request_.inputs.field);
  }
  results_.resize(size() * width_);
  activity_ = context_.activities.emplace(context_.activities.end(), context_.origin, total_tokens_,
                                          started_);
  activity_->take(wire::Outlook{.stage = wire::Stage::kPrefill});
  send_more();
}

PooledBatch::~PooledBatch() {
  try {
    if (!ended_) end("cancelled");
  } catch (const std::exception& error) {
    base::log_error("{}: cannot cancel it: {}", context_.origin.id, error.what());
  }
}

void PooledBatch::send_more() {
  activity_->take(wire::Progress{.processed = static_cast<std::uint32_t>(done_tokens_)},
                  Clock::now());
  const std::size_t share = std::max(kMostSentInputs / context_.activities.size(), kLeastShare);
  while (next_ < size() && sent_.size() < share && sent_tokens_ < kEnoughSentTokens) {
    wire::Generate generate = request_.inputs.message(next_, context_tokens_);
    generate.label = context_.origin.id;
    generate.cache_salt = request_.cache_salt;
    const Sent sent{next_++, generate.tokens.size()};
    sent_tokens_ += sent.tokens;
    sent_.emplace(context_.compute.submit(std::move(generate), *this), sent);
  }
  if (sent_.empty()) end("stop");
}

void PooledBatch::on_progress(const wire::Progress& progress) {
  if (!std::exchange(sent_.at(progress.id).is_begun, true))
    context_.metrics.cached_tokens += progress.committed;
}

void PooledBatch::on_finished(const wire::Finished& finished) {
  const Sent sent = sent_.extract(finished.id).mapped();
  if (finished.pooled.size() < width_) {
    error_.emplace(finished.reason == wire::Finish::kRefused ? 400 : 500,
                   finished.error.empty() ? "compute gave no result" : finished.error);
    end("error");
    return context_.wake();
  }
  keep(sent.index, finished.pooled);
  sent_tokens_ -= sent.tokens;
  done_tokens_ += sent.tokens;
  send_more();
  if (ended_) context_.wake();
}

void PooledBatch::keep(std::size_t index, std::span<const float> pooled) {
  constexpr double kLeastLength = 1e-12;
  pooled = pooled.first(width_);
  double squares = 0;
  for (const double value : pooled) squares += value * value;
  const double length = request_.normalises ? std::max(std::sqrt(squares), kLeastLength) : 1;
  std::ranges::transform(pooled, &results_[index * width_],
                         [length](float value) { return static_cast<float>(value / length); });
}

void PooledBatch::end(const char* outcome) {
  ended_ = true;
  const Clock::time_point now = Clock::now();
  duration_ = now - started_;
  ++context_.metrics.outcomes[outcome];
  context_.metrics.prompt_tokens += done_tokens_;
  const std::string line = activity_->last_line(error_ ? error_->what() : outcome, now);
  context_.activities.erase(activity_);
  for (const auto& [id, sent] : std::exchange(sent_, {})) context_.compute.cancel(id);
  base::log_info("{}", line);
}

}  // namespace larder::gateway::generation
