#include "services/gateway/generation/generation.h"

#include <algorithm>
#include <utility>

#include "shared/base/log.h"

namespace larder::gateway::generation {
namespace {

// The compute client keeps every id, in a vector that doubles.
constexpr std::size_t kBytesPerId = 2 * sizeof(wire::TokenId);
// With its share of the deque's block and index.
constexpr std::size_t kBytesPerToken = sizeof(Token) + 8;
// With its digest, here and in the compute client.
constexpr std::size_t kBytesPerSpan = 2 * (sizeof(wire::Span) + 48);
constexpr std::size_t kJoinedTextBytes = 2048;
// So that a short answer, once begun, is never the one to find the pool full.
constexpr std::size_t kAnswerReserveBytes = 16384;
// An earlier control token belongs to a header, or ends too little to be worth keeping.
constexpr std::uint32_t kLeastMessageTokens = 16;

// With the allocator's header and rounding.
std::size_t heap_bytes(std::size_t bytes) { return bytes == 0 ? 0 : bytes + 24; }

std::size_t bytes_of(const Piece& piece) {
  const auto of = [](const std::string& text) {
    return heap_bytes(text.capacity() <= std::string().capacity() ? 0 : text.capacity());
  };
  return heap_bytes(sizeof piece) + of(piece.text) + of(piece.id);
}

std::size_t bytes_of(const Token& token) {
  std::size_t bytes = kBytesPerToken + heap_bytes(token.top.capacity() * sizeof(wire::TokenScore));
  for (const Piece& piece : token.pieces) bytes += bytes_of(piece);
  return bytes;
}

bool scores_prompt(const Request& request) {
  return request.prompt_logprobs || (request.echo && request.top_logprobs);
}

// Compute gives every token as many, in the prompt and in the answer.
std::optional<std::uint32_t> alternatives(const Request& request) {
  return std::max(request.top_logprobs, request.prompt_logprobs);
}

// What is sure to pile up. An answer's length is not: few come near their max_tokens.
std::size_t scored_prompt_bytes(const Request& request) {
  if (!scores_prompt(request) || request.reading.streamed) return 0;
  return (request.prompt.size() + 1 - request.first_scored) *
         (kBytesPerToken + heap_bytes(*alternatives(request) * sizeof(wire::TokenScore)));
}

std::vector<wire::TokenId> stop_tokens_of(const Request& request, const Model& model) {
  std::vector<wire::TokenId> tokens = request.stop_tokens;
  if (!request.ignore_eos) std::ranges::copy(model.stop_tokens, std::back_inserter(tokens));
  return tokens;
}

std::size_t count_characters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

// Every chat format ends a message with a control token. Compute has use only for the outermost.
std::vector<std::uint32_t> outer_boundaries(const text::Tokenizer& tokenizer,
                                            std::span<const wire::TokenId> prompt) {
  std::vector<std::uint32_t> boundaries;
  for (std::uint32_t i = 1; i < prompt.size(); ++i) {
    if (!tokenizer.is_special(prompt[i]) || tokenizer.is_special(prompt[i - 1]) ||
        i < kLeastMessageTokens)
      continue;
    if (boundaries.size() == 2) boundaries.pop_back();
    boundaries.push_back(i);
  }
  return boundaries;
}

void check(const Request& request, const wire::ComputeStatus& compute) {
  const std::string& field = request.prompt_field;
  if (request.prompt.empty()) throw RequestError(400, "the prompt has no tokens", field);
  if (request.prompt.size() > compute.context) {
    // Clients such as LiteLLM know an overflow by the second sentence, which is OpenAI's.
    throw RequestError(
        400,
        fmt::format("The prompt has {} tokens. This model's maximum context length is {} tokens; "
                    "shorten the prompt, or serve with a larger --context",
                    request.prompt.size(), compute.context),
        field, "context_length_exceeded");
  }
  if (request.min_tokens > request.max_tokens.value_or(UINT32_MAX)) {
    throw RequestError(400,
                       fmt::format("'min_tokens' is {}, but the answer may have only {} tokens",
                                   request.min_tokens, *request.max_tokens),
                       "min_tokens");
  }
  const auto check_id = [&](wire::TokenId id, const std::string& name) {
    if (static_cast<std::uint32_t>(id) < compute.vocabulary) return;
    throw RequestError(400,
                       fmt::format("'{}' has the token {}, outside the model's vocabulary of {}",
                                   name, id, compute.vocabulary),
                       name);
  };
  for (const wire::TokenId id : request.prompt) {
    if (id != wire::kSpanToken || !request.media) check_id(id, field);
  }
  for (const auto& bias : request.sampling.logit_bias) check_id(bias.token, "logit_bias");
  for (const wire::TokenId id : request.stop_tokens) check_id(id, "stop_token_ids");
}

}  // namespace

std::size_t fixed_bytes(const Request& request) {
  std::size_t bytes =
      request.reply_bytes +
      (request.prompt.size() + request.stop_tokens.size() + request.candidates.size()) *
          kBytesPerId +
      request.sampling.logit_bias.capacity() * sizeof(wire::TokenScore);
  for (const std::string& stop : request.stop) bytes += sizeof(std::string) + stop.capacity();
  for (const wire::Rule& rule : request.grammar)
    bytes += heap_bytes(sizeof rule + rule.text.size() + rule.parts.size() * sizeof(std::uint32_t));
  if (request.media) bytes += request.media->spans.size() * kBytesPerSpan;
  if (request.parsing) bytes += request.parsing->held_bytes();
  return bytes;
}

const char* End::finish_reason() const {
  return reason == wire::Finish::kLength ? "length" : has_calls ? "tool_calls" : "stop";
}

Generation::Generation(Request request, const Model& model, Context context)
    : model_(model),
      context_(std::move(context)),
      reading_(request.reading),
      media_(request.media),
      on_input_(std::make_shared<http::Task>([this] { give_inputs(); })),
      stop_tokens_(stop_tokens_of(request, model)),
      min_tokens_(request.min_tokens),
      prompt_decoder_(model.tokenizer, text::Specials::kShow, text::Position::kStartOfText),
      answer_decoder_(model.tokenizer, text::Specials::kShow, request.answer_position),
      stop_filter_(request.stop) {
  require_task(model, families::Task::kGeneration);
  link::ComputeClient& compute = context_.compute;
  if (!compute.status()) throw RequestError(503, "the model is not ready; see /status");
  if (!request.max_tokens) request.max_tokens = model.default_max_tokens;
  check(request, *compute.status());
  end_.prompt_tokens = request.prompt.size();
  const std::uint32_t room = compute.status()->context - end_.prompt_tokens;
  const bool score_prompt = scores_prompt(request);
  if (score_prompt && media_) next_scored_ = request.first_scored;
  fixed_bytes_ = fixed_bytes(request);
  reserved_bytes_ = scored_prompt_bytes(request) + kAnswerReserveBytes;
  if (request.parsing) {
    one_call_ = request.parsing->one_call;
    parser_.emplace(model.format(), std::move(*request.parsing));
  }
  if (request.echo) begin_echo(request.prompt.front(), std::move(*request.echo));
  reserved_bytes_ += token_bytes_;
  if (const auto shortage = context_.charge.set(held_bytes(), http::Stage::kStarting, !media_)) {
    throw RequestError(shortage->status, shortage->message);
  }
  std::vector<std::uint32_t> boundaries = outer_boundaries(model.tokenizer, request.prompt);
  id_ = compute.submit({.tokens = std::move(request.prompt),
                        .prompt_length = end_.prompt_tokens,
                        .max_tokens = std::min(request.max_tokens.value_or(room), room),
                        .stop_tokens = stop_tokens_,
                        .sampling = std::move(request.sampling),
                        .top_logprobs = alternatives(request),
                        .score_prompt = score_prompt,
                        .boundaries = std::move(boundaries),
                        .first_scored = request.first_scored,
                        .grammar = std::move(request.grammar),
                        .label = context_.origin.id,
                        .reasoning_budget = std::move(request.reasoning_budget),
                        .min_tokens = min_tokens_,
                        .cache_salt = request.cache_salt,
                        .dials = request.dials,
                        .spans = media_ ? media_->spans : std::vector<wire::Span>(),
                        .candidates = std::move(request.candidates)},
                       *this);
  activity_ = context_.activities.emplace(context_.activities.end(), context_.origin,
                                          end_.prompt_tokens, started_);
}

Generation::~Generation() {
  try {
    context_.compute.cancel(id_);
    if (!ended_) report("cancelled");
  } catch (const std::exception& error) {
    base::log_error("{}: cannot cancel it: {}", context_.origin.id, error.what());
  }
  if (!ended_) context_.activities.erase(activity_);
}

std::optional<Event> Generation::next() {
  if (progress_) return *std::exchange(progress_, std::nullopt);
  if (tokens_.empty()) return ended_ ? std::optional<Event>(end_) : std::nullopt;
  token_bytes_ -= bytes_of(tokens_.front());
  context_.charge.lower_to(held_bytes());
  Token token = std::move(tokens_.front());
  tokens_.pop_front();
  return token;
}

void Generation::keep(const chat::Pieces& pieces) {
  if (!reading_.keeps_pieces) return;
  for (const Piece& piece : pieces) {
    Piece* last =
        pieces_.empty() || pieces_.back().kind != piece.kind || piece.kind == Piece::Kind::kCall
            ? nullptr
            : &pieces_.back();
    if (last != nullptr && last->text.size() + piece.text.size() <= last->text.capacity()) {
      last->text += piece.text;
      continue;
    }
    pieces_.push_back(piece);
    if (last != nullptr) pieces_.back().text.reserve(kJoinedTextBytes);
    token_bytes_ += bytes_of(pieces_.back());
  }
}

void Generation::keep(Token token) {
  keep(token.pieces);
  if (!reading_.streamed) token.pieces = chat::Pieces();
  if (reading_.streamed || reading_.keeps_tokens)
    token_bytes_ += bytes_of(tokens_.emplace_back(std::move(token)));
}

std::size_t Generation::held_bytes() const {
  return fixed_bytes_ + std::max(reserved_bytes_, token_bytes_ + end_.answer_tokens * kBytesPerId);
}

void Generation::fail(RequestError error) {
  context_.compute.cancel(id_);
  tokens_ = std::deque<Token>();
  pieces_ = std::deque<Piece>();
  context_.charge.lower_to(fixed_bytes_);
  end_.error = std::move(error);
  on_finished({id_, wire::Finish::kStop});
}

void Generation::begin_echo(wire::TokenId first, std::string echo) {
  const bool added_by_tokenizer =
      model_.tokenizer.is_special(first) && !echo.starts_with(model_.tokenizer.bytes(first));
  if (!added_by_tokenizer) prompt_characters_ = count_characters(prompt_decoder_.push(first));
  echo_characters_ = count_characters(echo);
  keep(Token{.id = first, .in_prompt = true, .pieces = {{.text = std::move(echo)}}});
}

void Generation::on_outlook(const wire::Outlook& outlook) {
  activity_->take(outlook);
  if (const auto line = activity_->progress_line(Clock::now())) base::log_info("{}", *line);
}

void Generation::on_progress(const wire::Progress& progress) {
  activity_->take(progress, Clock::now());
  if (end_.answer_tokens > 0) return;  // a successor is catching up
  if (!std::exchange(started_work_, true)) end_.cached_tokens = progress.committed;
  progress_ = Progress{progress.processed, progress.total, elapsed_ms(), end_.cached_tokens,
                       activity_->seconds_left()};
  context_.wake();
}

void Generation::on_ask_input(std::uint32_t span) {
  if (inputs_.contains(span)) return;
  const auto wake = [weak = std::weak_ptr(on_input_)] {
    if (const auto task = weak.lock()) (*task)();
  };
  inputs_.emplace(span, context_.media.make_input(context_.origin.tenant, media_, span, wake));
}

void Generation::give_inputs() try {
  for (auto input = inputs_.begin(); input != inputs_.end();) {
    if (!input->second.is_ready()) {
      ++input;
      continue;
    }
    context_.compute.give({id_, input->first, input->second.take()});
    input = inputs_.erase(input);
  }
} catch (const media::BadFile& error) {
  fail({400, error.what()});
} catch (const std::exception& error) {
  fail({500, error.what()});
}

// Only text is cut by a stop string.
chat::Pieces Generation::filter(chat::Pieces pieces) {
  chat::Pieces passed;
  const auto pass_text = [&](std::string text) {
    if (!text.empty()) passed.push_back({.text = std::move(text)});
  };
  for (Piece& piece : pieces) {
    has_enough_calls_ |= piece.kind == Piece::Kind::kCall && one_call_ && end_.has_calls;
    if (stop_filter_.stopped() || has_enough_calls_) break;
    pass_text(piece.kind == Piece::Kind::kText ? stop_filter_.push(piece.text)
                                               : stop_filter_.finish());
    end_.has_calls |= piece.kind == Piece::Kind::kCall;
    if (piece.kind != Piece::Kind::kText) passed.push_back(std::move(piece));
  }
  return passed;
}

chat::Pieces Generation::parse(std::string text) {
  if (parser_) return parser_->push(text);
  return {{.text = std::move(text)}};
}

void Generation::take_answer(Token& token) {
  const bool is_first = end_.answer_tokens++ == 0;
  if (is_first) end_.prompt_ms = elapsed_ms();
  const Clock::time_point since = is_first ? started_ : last_token_;
  last_token_ = Clock::now();
  Metrics& metrics = context_.metrics;
  (is_first ? metrics.first_token : metrics.between_tokens)
      .add(std::chrono::duration<double>(last_token_ - since).count());
  ++metrics.answer_tokens;

  const bool is_stop = std::ranges::count(stop_tokens_, token.id) > 0;
  if (is_stop) take_stop_token(token.id);
  const bool is_silent =
      parser_ ? model_.is_silent(token.id) : model_.tokenizer.is_special(token.id);
  std::string text = is_stop || is_silent ? "" : answer_decoder_.push(token.id);
  token.offset = echo_characters_ + answer_characters_;
  answer_characters_ += count_characters(text);
  end_.reasoning_tokens += parser_ && parser_->in_reasoning() ? 1 : 0;
  stop_filter_.set_armed(end_.answer_tokens > min_tokens_);
  token.pieces = filter(parse(std::move(text)));
  if (!is_silent || is_stop || (parser_ && parser_->in_reasoning())) return;
  if (std::string passed = stop_filter_.push_hidden(model_.tokenizer.bytes(token.id));
      !passed.empty())
    token.pieces.push_back({.text = std::move(passed)});
}

// The model's own end of a turn is reported as that, even if the request names it too.
void Generation::take_stop_token(wire::TokenId token) {
  const std::string_view text = model_.tokenizer.bytes(token);
  if (stop_filter_.is_stop(text) && std::ranges::count(model_.stop_tokens, token) == 0)
    end_.stop_string = text;
}

// Compute gives a span's positions no score.
void Generation::pass_spans_until(std::uint32_t position) {
  if (!next_scored_) return;
  for (; *next_scored_ < position; ++*next_scored_)
    keep(Token{.id = wire::kSpanToken, .in_prompt = true});
  next_scored_ = position + 1;
}

void Generation::on_token(const wire::Token& token) {
  Token event{token.token, token.position < end_.prompt_tokens, token.logprob, token.top};
  event.rank = token.rank;
  pass_spans_until(std::min(token.position, end_.prompt_tokens));
  if (event.in_prompt) {
    event.offset = std::min(prompt_characters_, echo_characters_);
    prompt_characters_ += count_characters(prompt_decoder_.push(token.token));
  } else {
    take_answer(event);
    activity_->take_answer(token, last_token_);
    end_.expert_hits += token.hits;
    end_.expert_misses += token.misses;
    end_.drafts.add(token);
    context_.metrics.drafts.add(token);
  }
  keep(std::move(event));
  if (const auto shortage = context_.charge.set(held_bytes(), http::Stage::kRunning, !media_))
    return fail({shortage->status, shortage->message});
  context_.wake();
  if (!stop_filter_.stopped() && end_.stop_string.empty() && !has_enough_calls_) return;
  context_.compute.cancel(id_);
  on_finished({id_, wire::Finish::kStop});
}

void Generation::on_finished(const wire::Finished& finished) {
  inputs_.clear();
  if (finished.reason == wire::Finish::kLength) pass_spans_until(end_.prompt_tokens);
  end_.reason = finished.reason;
  if (finished.reason == wire::Finish::kRefused) end_.error.emplace(400, finished.error);
  if (finished.reason == wire::Finish::kFailed) end_.error.emplace(500, finished.error);
  chat::Pieces last = parse(answer_decoder_.finish());
  if (parser_)
    std::ranges::move(parser_->finish(finished.reason != wire::Finish::kStop),
                      std::back_inserter(last));
  end_.pieces = filter(std::move(last));
  if (std::string held = stop_filter_.finish(); !held.empty())
    end_.pieces.push_back({.text = std::move(held)});
  keep(end_.pieces);
  if (stop_filter_.stopped()) {
    end_.stop_string = stop_filter_.matched();
    end_.reason = wire::Finish::kStop;
  }
  const double total_ms = elapsed_ms();
  if (end_.answer_tokens == 0) end_.prompt_ms = total_ms;
  end_.answer_ms = total_ms - end_.prompt_ms;
  if (!end_.error) activity_->complete_prompt();
  report(end_.error ? "error" : end_.finish_reason());
  context_.activities.erase(activity_);
  ended_ = true;
  context_.wake();
}

void Generation::report(const char* outcome) {
  Metrics& metrics = context_.metrics;
  ++metrics.outcomes[outcome];
  metrics.prompt_tokens += end_.prompt_tokens;
  metrics.cached_tokens += end_.cached_tokens;
  // These errors come from compute or the pool, and quote nothing of the request.
  const char* ending = end_.error ? end_.error->what() : outcome;
  base::log_info("{}", activity_->last_line(ending, Clock::now()));
}

double Generation::elapsed_ms() const {
  return std::chrono::duration<double, std::milli>(Clock::now() - started_).count();
}

}  // namespace larder::gateway::generation
