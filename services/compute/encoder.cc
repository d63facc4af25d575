#include "services/compute/encoder.h"

#include <malloc.h>

#include <utility>

#include "shared/base/error.h"
#include "shared/base/hash.h"
#include "shared/base/log.h"
#include "shared/base/units.h"

namespace larder::compute {
namespace {

// The last request with a span. A conversation brings its images again with every turn.
constexpr std::chrono::minutes kLoanOutlasts{5};
constexpr double kLeastMeasuredShare = 0.1;

}  // namespace

Encoder::Encoder(const families::Model& model, Cpu& cpu, store::Client& store, Scheduler& scheduler,
                 Hooks hooks)
    : model_(model),
      cpu_(cpu),
      store_(store),
      scheduler_(scheduler),
      hooks_(std::move(hooks)),
      room_bytes_(store.grant().tower_bytes) {
  // With memory that the expert cache gets back, nothing can stay.
  const store::TowerNeeds needs(model, cpu.threads.size());
  const bool weights_stay =
      !store.towers_borrow() && room_bytes_ >= needs.working_bytes + needs.weight_bytes;
  if (weights_stay) room_bytes_ -= needs.weight_bytes;
  if (model.senses.vision) vision_.emplace(*model.senses.vision, cpu, weights_stay);
  if (model.senses.audio) audio_.emplace(*model.senses.audio, cpu, weights_stay);
}

std::size_t Encoder::bytes_to_encode(const wire::Span& span) {
  const store::TowerMemory& memory = tower_of(span).memory;
  return memory.working_bytes(span.tokens) + memory.embedding_bytes(span.tokens);
}

std::optional<std::string> Encoder::refusal(const wire::Span& span) {
  if (!(span.is_sound ? audio_ : vision_)) {
    return span.is_sound ? "the model cannot hear: " + model_.senses.why_deaf
                         : "the model cannot see: " + model_.senses.why_blind;
  }
  return tower_of(span).refusal(span);
}

std::optional<std::string> Encoder::obstacle_to(const wire::Span& span) {
  if (const std::uint32_t most = tower_of(span).description.most_tokens; span.tokens > most) {
    return fmt::format("a span of {} tokens is more than the {} that image-max-tokens allows",
                       span.tokens, most);
  }
  if (const std::size_t bytes = bytes_to_encode(span); bytes > room_bytes_) {
    return fmt::format(
        "encoding {} tokens takes {}, and only {} can be spared; raise --memory, or lower "
        "--image-max-tokens",
        span.tokens, base::format_bytes(bytes), base::format_bytes(room_bytes_));
  }
  if (!span.is_sound && model_.sees_whole_images() && span.tokens > store_.grant().prefill_chunk) {
    return fmt::format(
        "this model takes an image's {0} tokens at once, which needs --prefill-chunk {0}",
        span.tokens);
  }
  return std::nullopt;
}

std::optional<std::string> Encoder::admit(Request& request) try {
  for (wire::Span& span : std::exchange(request.generate.spans, {})) {
    if (auto reason = refusal(span)) return reason;
    RunnableTower& tower = tower_of(span);
    const families::Patching& patching = tower.description.patching;
    base::Hash shape;
    for (const std::uint32_t size : {span.tokens, span.width, span.height, span.columns})
      shape.add(size);
    for (const auto& numbers : {patching.mean, patching.deviation})
      shape.add_bytes(std::as_bytes(std::span(numbers)));
    for (const std::vector<float>& biases : tower.description.selection_biases)
      shape.add_bytes(std::as_bytes(std::span(biases)));
    // Under another salt it is encoded again, or the time that it took would tell of a stranger's.
    const base::Digest key =
        base::digest(base::digest(request.sequence.salt, span.digest),
                     fmt::format("{} {}", tower.weights.identity(), shape.value()));
    if (span.is_sound) span.columns = span.rows = 0;
    const bool is_whole = !span.is_sound && model_.sees_whole_images();
    request.spans.add({span, key, tower.description.token, is_whole, {}, obstacle_to(span)},
                      request.generate.tokens);
  }
  return std::nullopt;
} catch (const base::Error& error) {
  return error.what();
}

// Returns the first that is still lacking among the rows that may go through the model together.
PromptSpan* Encoder::hand_out(Request& request) {
  const std::size_t committed = request.sequence.committed;
  const std::size_t reach = committed + store_.grant().pass_tokens();
  for (PromptSpan& span : request.spans.all) {
    if (span.end() <= committed || !request.sequence.is_open()) span.embeddings.reset();
  }
  if (!request.sequence.is_open() || request.over || hooks_.may_be_restored(request))
    return nullptr;
  for (const PromptSpan& span : request.spans.all) {
    if (!span.obstacle || span.end() <= committed) continue;
    hooks_.finish(request, wire::Finish::kRefused, *span.obstacle);
    return nullptr;
  }
  while (true) {
    PromptSpan* span = request.spans.first_lacking(committed);
    if (span == nullptr || span->place.first >= reach) return nullptr;
    const auto kept = std::ranges::find(kept_, span->key, &Kept::key);
    if (kept == kept_.end()) {
      // It may have lost pages since it got later ones, which would be in this one's way.
      if (!scheduler_.is_under_way(request)) {
        for (PromptSpan& later : std::span(span, &request.spans.all.back() + 1))
          later.embeddings.reset();
      }
      return span;
    }
    span->embeddings = kept->embeddings;
    kept_.splice(kept_.end(), kept_, kept);
  }
}

// False if embeddings that requests hold are in the way.
bool Encoder::make_room(std::size_t bytes) {
  const auto bytes_of = [](const Kept& kept) { return sizeof(float) * kept.embeddings->size(); };
  const auto is_held = [](const Kept& kept) { return kept.embeddings.use_count() > 1; };
  std::size_t held = 0, all = 0;
  for (const Kept& kept : kept_) {
    all += bytes_of(kept);
    held += is_held(kept) ? bytes_of(kept) : 0;
  }
  if (held + bytes > room_bytes_) return false;
  kept_.remove_if([&](const Kept& kept) {
    if (all + bytes <= room_bytes_ || is_held(kept)) return false;
    all -= bytes_of(kept);
    return true;
  });
  return true;
}

// The expert cache cannot change its size while it has lent slots to a stretch.
void Encoder::tend_loan() {
  if (!store_.towers_borrow()) return;
  const auto has_spans = [](const Request& request) { return !request.spans.all.empty(); };
  if (std::ranges::any_of(scheduler_.requests(), has_spans))
    keep_memory_until_ = Clock::now() + kLoanOutlasts;
  const bool is_wanted = Clock::now() < keep_memory_until_;
  if (is_wanted == store_.has_lent_to_towers() || scheduler_.has_stretch()) return;
  hooks_.release_stretch();
  if (!is_wanted) {
    kept_.clear();
    ::malloc_trim(0);
  }
  store_.lend_to_towers(is_wanted);
}

// True once a span may be encoded.
bool Encoder::await_memory() {
  if (!store_.towers_borrow()) return true;
  if (!store_.has_lent_to_towers()) scheduler_.end_idle_stretch();
  tend_loan();
  awaits_loader_ = store_.has_lent_to_towers() && !store_.is_settled();
  return store_.has_lent_to_towers() && !awaits_loader_;
}

void Encoder::start(Request& request, const PromptSpan& span) {
  const auto index = static_cast<std::uint32_t>(&span - request.spans.all.data());
  job_ = {span.key, span.place, request.peer, request.generate.id, index};
  request.spans.last_turn = ++turns_;
  hooks_.send(request, wire::AskInput{request.generate.id, index});
}

void Encoder::update() {
  if (!vision_ && !audio_) return;
  awaits_loader_ = false;
  Request* next = nullptr;
  bool is_job_wanted = false;
  for (Request& request : scheduler_.requests()) {
    const PromptSpan* span = hand_out(request);
    request.spans.are_coming = span != nullptr;
    if (span == nullptr) continue;
    is_job_wanted |=
        job_ && job_->key == span->key &&
        (job_->encoding || (job_->peer == request.peer && job_->id == request.generate.id));
    if (next == nullptr || request.spans.last_turn < next->spans.last_turn) next = &request;
  }
  if (!is_job_wanted) job_.reset();
  tend_loan();
  if (job_) return;
  if (next != nullptr && make_room(bytes_to_encode(hand_out(*next)->place))) {
    if (await_memory()) start(*next, *hand_out(*next));
    return;
  }
  // The room is full, so the rows that are ready go on, and free it.
  for (Request* request : scheduler_.running()) request->spans.are_coming = false;
  if (next != nullptr) scheduler_.end_stalled_stretch();
}

void Encoder::take(const wire::Peer& peer, wire::SpanInput input) {
  if (!job_ || job_->encoding || job_->peer != peer || job_->id != input.id ||
      job_->index != input.span)
    return;
  try {
    job_->encoding =
        std::make_unique<Encoding>(tower_of(job_->span), cpu_, job_->span, std::move(input.bytes));
  } catch (const base::Error& error) {
    fail_job(error.what());
  }
}

void Encoder::fail_job(const std::string& error) {
  for (Request* request : scheduler_.running()) {
    const PromptSpan* span = request->spans.first_lacking(request->sequence.committed);
    if (!request->over && span != nullptr && span->key == job_.value().key)
      hooks_.finish(*request, wire::Finish::kFailed, error);
  }
  job_.reset();
}

std::optional<float> Encoder::seconds_left(const Request& request) const {
  if (!token_seconds_) return std::nullopt;
  double tokens = 0;
  for (const PromptSpan& span : request.spans.all) {
    if (span.embeddings || span.end() <= request.sequence.committed) continue;
    const bool is_begun = job_ && job_->encoding && job_->key == span.key;
    tokens += span.place.tokens * (is_begun ? 1 - job_->encoding->share_done() : 1);
  }
  return tokens * *token_seconds_;
}

void Encoder::work() try {
  Job& job = job_.value();
  const Clock::time_point start = Clock::now();
  const bool is_done = job.encoding->advance();
  job.busy += Clock::now() - start;
  if (const double share = job.encoding->share_done(); share > kLeastMeasuredShare)
    token_seconds_ = job.busy.count() / (share * job.span.tokens);
  if (!is_done) return;
  base::log_debug("encoded {} tokens in {:.3f} s", job.span.tokens, job.busy.count());
  kept_.push_back({job.key, std::make_shared<std::vector<float>>(job.encoding->take_embeddings())});
  job_.reset();
} catch (const base::Error& error) {
  fail_job(error.what());
}

}  // namespace larder::compute
