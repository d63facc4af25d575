// The one request that every protocol translates to, and the one stream of events that answers it.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <variant>
#include <vector>

#include "services/gateway/chat/output_parser.h"
#include "services/gateway/generation/activity.h"
#include "services/gateway/generation/media_reader.h"
#include "services/gateway/generation/metrics.h"
#include "services/gateway/generation/model.h"
#include "services/gateway/generation/request_error.h"
#include "services/gateway/generation/stop_filter.h"
#include "services/gateway/http/pool.h"
#include "services/gateway/link/compute_client.h"

namespace larder::gateway::generation {

using chat::Piece;

// How the answer is read, which decides how much of it must be kept.
struct Reading {
  bool streamed = true;
  bool keeps_tokens = false;  // for the end, where they are not streamed
  bool keeps_pieces = false;
};

struct Request {
  std::vector<wire::TokenId> prompt;
  std::shared_ptr<const PromptMedia> media;  // null for text alone; a call's choices share it
  std::string prompt_field;                  // its name, for errors
  std::optional<std::string> echo;           // the prompt's text, to come before the answer
  std::optional<std::uint32_t> max_tokens;   // else the default; the context ends an answer too
  std::vector<std::string> stop;
  std::vector<wire::TokenId> stop_tokens;  // beside the model's
  std::uint32_t min_tokens = 0;            // that come before any stop token or string counts
  bool ignore_eos = false;
  wire::Sampling sampling;
  wire::CacheSalt cache_salt;
  kernels::Dials dials;
  std::optional<std::uint32_t> top_logprobs;
  std::optional<std::uint32_t> prompt_logprobs;  // scores the prompt, with this many alternatives
  std::uint32_t first_scored = 1;                // position
  std::vector<wire::TokenId> candidates;  // whose scores follow each answer token's alternatives
  text::Position answer_position = text::Position::kContinuation;
  std::optional<chat::Expectation> parsing;  // none: all is text
  wire::Grammar grammar;
  wire::ReasoningBudget reasoning_budget;
  Reading reading;
  std::size_t reply_bytes = 0;  // what the protocol holds of its own, to be charged too
};

// What it holds from its start to its end, without the files that it shares.
std::size_t fixed_bytes(const Request& request);

struct Progress {
  std::uint32_t processed = 0;
  std::uint32_t total = 0;
  double elapsed_ms = 0;
  std::uint32_t cached = 0;
  std::optional<double> seconds_left;
};

struct Token {
  wire::TokenId id = 0;
  bool in_prompt = false;
  std::optional<float> logprob;  // the prompt's first token has none, nor has a span's
  std::vector<wire::TokenScore> top;
  // What became final with this token, in whole characters: it may be more or less than its own
  // text. An echo comes whole with the prompt's first token.
  chat::Pieces pieces;
  std::uint32_t offset = 0;  // the characters before its own text
  std::uint32_t rank = 0;    // among all tokens, from 1; it comes with the logprob
};

using Tokens = std::ranges::subrange<std::deque<Token>::const_iterator>;
using Pieces = std::ranges::subrange<std::deque<Piece>::const_iterator>;

struct End {
  // "stop", "length" or "tool_calls".
  const char* finish_reason() const;

  wire::Finish reason = wire::Finish::kStop;
  std::optional<RequestError> error;
  chat::Pieces pieces;      // the rest, which was held back
  std::string stop_string;  // that ended it
  bool has_calls = false;
  std::uint32_t prompt_tokens = 0;
  std::uint32_t cached_tokens = 0;  // of the prompt, reused
  std::uint32_t answer_tokens = 0;
  std::uint32_t reasoning_tokens = 0;  // of those
  double prompt_ms = 0;                // until the answer's first token
  double answer_ms = 0;                // from then on
  std::uint64_t expert_hits = 0;
  std::uint64_t expert_misses = 0;
  DraftCounts drafts;
};

using Event = std::variant<Progress, Token, End>;

// What the loop lends to a request.
struct Context {
  // For another request of the same call.
  Context with(http::Charge& other) const {
    return {compute, media, metrics, activities, wake, other, origin};
  }

  link::ComputeClient& compute;
  MediaReader& media;
  Metrics& metrics;
  Activities& activities;
  http::Task wake;  // to be called whenever an event is added
  http::Charge& charge;
  Origin origin;
};

// A request under way, on the loop's thread. Destroying it cancels it. All that it holds is
// charged; if that outgrows the pool, it drops its unread tokens and ends with an error.
class Generation : private link::ComputeClient::Listener {
 public:
  // Throws a RequestError.
  Generation(Request request, const Model& model, Context context);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  ~Generation() override;

  // End is the last, and repeats. Events wait here for a slow reader: one a token, and the newest
  // Progress.
  std::optional<Event> next();

  // In place of next(), for a reader at the end. The tokens stay as they are once it has come.
  const End* end() const { return ended_ ? &end_ : nullptr; }
  Tokens tokens() const { return tokens_; }
  // All so far. Neighbours of one kind are joined, up to a size.
  Pieces pieces() const { return pieces_; }
  std::uint32_t prompt_tokens() const { return end_.prompt_tokens; }

 private:
  using Clock = std::chrono::steady_clock;

  void on_outlook(const wire::Outlook& outlook) override;
  void on_progress(const wire::Progress& progress) override;
  void on_token(const wire::Token& token) override;
  void on_finished(const wire::Finished& finished) override;
  void on_ask_input(std::uint32_t span) override;
  void give_inputs();
  void pass_spans_until(std::uint32_t position);
  void fail(RequestError error);
  void begin_echo(wire::TokenId first, std::string echo);
  chat::Pieces parse(std::string text);
  void take_answer(Token& token);
  void take_stop_token(wire::TokenId token);
  chat::Pieces filter(chat::Pieces pieces);
  void keep(const chat::Pieces& pieces);
  void keep(Token token);
  void report(const char* outcome);
  std::size_t held_bytes() const;
  double elapsed_ms() const;

  const Model& model_;
  Context context_;
  Reading reading_;
  wire::RequestId id_ = 0;
  std::shared_ptr<const PromptMedia> media_;
  std::map<std::uint32_t, http::Pending<std::string>> inputs_;  // by the span
  std::shared_ptr<http::Task> on_input_;                        // posted weakly
  std::optional<std::uint32_t> next_scored_;  // position, if a prompt with spans is scored
  std::vector<wire::TokenId> stop_tokens_;
  std::uint32_t min_tokens_;
  text::TextDecoder prompt_decoder_;
  text::TextDecoder answer_decoder_;
  std::optional<chat::OutputParser> parser_;
  bool one_call_ = false;
  bool has_enough_calls_ = false;
  StopFilter stop_filter_;
  std::size_t echo_characters_ = 0;
  std::size_t prompt_characters_ = 0;
  std::size_t answer_characters_ = 0;
  Clock::time_point started_ = Clock::now();
  Clock::time_point last_token_;
  Activities::iterator activity_;  // until it has ended
  End end_;
  bool started_work_ = false;
  bool ended_ = false;
  std::optional<Progress> progress_;
  std::deque<Token> tokens_;
  std::deque<Piece> pieces_;
  std::size_t fixed_bytes_ = 0;     // held from start to end
  std::size_t reserved_bytes_ = 0;  // charged from the start, for tokens that are still to come
  std::size_t token_bytes_ = 0;     // of tokens_ and pieces_
};

}  // namespace larder::gateway::generation
