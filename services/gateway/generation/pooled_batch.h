// A call to a model that embeds or reranks, under way on the loop's thread. Each input is a request
// of its own to compute, and only a few are there at a time, so another caller never waits for the
// whole batch. Destroying it cancels it.
#pragma once

#include <map>

#include "services/gateway/generation/generation.h"
#include "services/gateway/generation/pooled_inputs.h"

namespace larder::gateway::generation {

class PooledBatch : private link::ComputeClient::Listener {
 public:
  struct Request {
    PooledInputs inputs;
    std::optional<std::uint32_t> dimensions;  // that are kept of an embedding
    bool normalises = false;                  // those
    wire::CacheSalt cache_salt;
    std::size_t reply_bytes = 0;  // what the protocol holds of its own, to be charged too
    std::size_t part_bytes = 0;   // and the most text of the results that it holds at a time
  };

  // All that it will hold is charged at once. Throws a RequestError.
  PooledBatch(Request request, const Model& model, Context context);
  PooledBatch(const PooledBatch&) = delete;
  PooledBatch& operator=(const PooledBatch&) = delete;
  ~PooledBatch() override;

  bool has_ended() const { return ended_; }
  const std::optional<RequestError>& error() const { return error_; }

  // Once it has ended without an error.
  std::size_t size() const { return request_.inputs.size(); }
  std::span<const float> result(std::size_t index) const {
    return std::span(results_).subspan(index * width_, width_);
  }
  std::size_t tokens() const { return total_tokens_; }
  std::chrono::nanoseconds duration() const { return duration_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Sent {
    std::size_t index, tokens;
    bool is_begun = false;
  };

  void on_outlook(const wire::Outlook& /*outlook*/) override {}
  void on_token(const wire::Token& /*token*/) override {}
  void on_ask_input(std::uint32_t /*span*/) override {}
  void on_progress(const wire::Progress& progress) override;
  void on_finished(const wire::Finished& finished) override;
  void send_more();
  void keep(std::size_t index, std::span<const float> pooled);
  void end(const char* outcome);

  Request request_;
  Context context_;
  std::size_t context_tokens_ = 0;  // as the call began, so that a swap changes no cut
  std::size_t width_ = 1;
  std::vector<float> results_;
  std::map<wire::RequestId, Sent> sent_;
  std::size_t next_ = 0;
  std::size_t sent_tokens_ = 0, done_tokens_ = 0, total_tokens_ = 0;
  Clock::time_point started_ = Clock::now();
  std::chrono::nanoseconds duration_{};
  Activities::iterator activity_;  // until it has ended
  std::optional<RequestError> error_;
  bool ended_ = false;
};

}  // namespace larder::gateway::generation
