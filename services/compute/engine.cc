#include "services/compute/engine.h"

#include <algorithm>

#include "shared/base/log.h"
#include "shared/store/inheritance.h"

namespace larder::compute {
namespace {

constexpr std::chrono::milliseconds kRestoreTurn{100};
// Or a step that waited out a loader's restart would hold up its streams as long again.
constexpr std::chrono::seconds kMostDecodeDebt{1};
constexpr std::size_t kTurnMacs = 3'000'000'000;  // about a tenth of a second
// Express steps go first for so long, and then get this many times the chunk's time.
constexpr std::chrono::seconds kExpressLead{1};
constexpr int kExpressWeight = 3;
// With so many, an expert that is predicted for any row is nearly certain to be needed.
constexpr std::size_t kRowsToAlwaysPrefetch = 32;

// Of the requests that compute makes itself. No ZeroMQ peer has this name.
constexpr const char* kOwnPeer = "compute";

// Whether the answer, as sampled, has reached a draft's row and goes on from it.
bool has_come_true(const StepRow& draft, const Request& request) {
  const std::vector<wire::TokenId>& tokens = request.generate.tokens;
  return !request.over && draft.position + 1 == tokens.size() &&
         std::cmp_equal(draft.token, tokens.back());
}

PrefillPace::Times split(std::chrono::duration<double> all, const wire::WorkTimes& before,
                         const wire::WorkTimes& after) {
  const double attention_s = (after.attention_ns - before.attention_ns) / 1e9;
  const double waiting_s = (after.waiting_ns - before.waiting_ns) / 1e9;
  return {attention_s, waiting_s, std::max(all.count() - attention_s - waiting_s, 0.0)};
}

}  // namespace

Engine::Engine(const base::Instance& instance, const Options& options, const families::Model& model,
               Cpu& cpu, store::Client& store, policy::TraceWriter* trace, const GpuOptions& gpus,
               Send send, Listen listen)
    : store_(store),
      model_(model),
      vocabulary_(model.vocabulary),
      layers_(model.own_layers()),
      trace_(trace),
      send_(std::move(send)),
      listen_(std::move(listen)),
      pages_(instance, model, store.grant(), store.weights().facts().identity, store.damage()),
      log_(pages_, store.grant()),
      forward_(model, cpu, store, trace, gpus, options.workers),
      stretch_(forward_.resources(), forward_.engine(), forward_.prefill(), log_, forward_.gpus()),
      sampler_(cpu.kernels, model.vocabulary, &cpu.threads),
      scheduler_(pages_, log_, store.grant(),
                 {.on_leave = [this](const Request& request) { save(request); },
                  .is_saved =
                      [this](const base::Digest& salt, Tokens tokens) {
                        return archive_ && archive_->holds(salt, tokens);
                      }}),
      encoder_(
          model, cpu, store, scheduler_,
          {.send = [this](Request& request, const auto& message) { this->send(request, message); },
           .finish = [this](Request& request, wire::Finish reason,
                            const std::string& error) { finish(request, reason, error); },
           .may_be_restored = [this](const Request& request) { return may_be_restored(request); },
           .release_stretch = [this] { stretch_.release(); }}),
      pace_(model, store.grant(), cpu.threads.size()),
      reporter_(scheduler_, forward_, encoder_, pace_,
                [this](Request& request, const auto& message) { this->send(request, message); }),
      prefetch_(options.prefetch),
      speculator_(options.speculation, store.grant().draft_rows) {
  pages_.spread_with([&cpu](std::size_t tasks, const auto& work) {
    cpu.threads.run(tasks, [&](std::size_t task, std::size_t) { work(task); });
  });
  pages_.keep_copies_with(forward_.gpus());
  speculator_.add(ngrams_);
  if (model.draft_head) {
    const std::size_t subjects = std::min(store.grant().parallel, store.grant().draft_rows);
    trail_floats_ =
        std::size_t{1 + store.grant().draft_rows} * model.draft_head->streams * model.hidden;
    speculator_.add(head_.emplace(forward_.draft(), model.draft_head->has_state, cpu.kernels,
                                  subjects, [this] { check_in(); }));
  }
  if (model.block_head) {
    speculator_.add(block_head_.emplace(*model.block_head, forward_.draft(), forward_.pair_bias(),
                                        cpu.kernels, [this] { check_in(); }));
  }
  subjects_.reserve(store.grant().parallel);
  if (!options.state_dir.empty() && !model.pooler) {
    archive_.emplace(
        pages_, options.state_dir, options.state_bytes,
        store::inherited_state_identity(options.state_dir, model, store.grant().kv_type,
                                        store.weights().facts().identity),
        options.state_patience);
  }
  step_.step = {
      .use = store::Use::kDecode, .defers_states = true, .check_in = [this] { check_in(step_); }};
  for (Batch* batch : {&chunk_, &express_}) {
    batch->step = {.use = store::Use::kStream, .turn_macs = kTurnMacs, .check_in = [this, batch] {
                     check_in(*batch);
                   }};
  }
  step_.step.rows.reserve(store.grant().decode_rows());
}

void Engine::admit(const wire::Peer& peer, wire::Generate generate) {
  if (Request* own = scheduler_.find(kOwnPeer, 0)) {
    own->over = true;
    archive_.value().put_back_outdated();
  }
  auto reason = refusal(generate, vocabulary_, store_.grant().context);
  Request& request = scheduler_.add({peer, std::move(generate), store_.grant().context});
  if (!reason) reason = begin_pooling(request);
  if (!reason) reason = encoder_.admit(request);
  if (reason) return finish(request, wire::Finish::kRefused, *reason);
  if (request.pooled) return;
  if (!request.generate.grammar.empty()) bind(request);
  if (!request.wants_token() && !request.wants_score_at(request.next_scored()))
    finish(request, wire::Finish::kLength);
}

// Returns why not, if the request is not of the model's kind.
std::optional<std::string> Engine::begin_pooling(Request& request) const {
  const wire::Generate& generate = request.generate;
  if (generate.pools != model_.pooler.has_value())
    return generate.pools ? "this model only generates text" : "this model generates no text";
  if (!model_.pooler) return std::nullopt;
  request.pooled.emplace(model_.pooler->pooling, generate.first_pooled, generate.tokens.size());
  request.is_whole = model_.is_encoder();
  return std::nullopt;
}

// Its last page is full, and only a position after that leaves a state there.
bool Engine::recompute_saved() {
  if (!archive_ || !scheduler_.requests().empty()) return false;
  std::optional<wire::Generate> generate = archive_->take_outdated();
  if (!generate) return false;
  base::log_info("computing a saved conversation of {} tokens again", generate->tokens.size());
  generate->tokens.push_back(0);
  generate->prompt_length = generate->tokens.size();
  generate->max_tokens = 1;
  generate->label = "a saved conversation";
  admit(kOwnPeer, std::move(*generate));
  return true;
}

// A recomputation that was cut short leaves the longer conversation's tokens as they are.
void Engine::save(const Request& request) {
  if (!archive_) return;
  Conversation conversation = pages_.full_pages(request.sequence);
  const wire::Generate& generate = request.generate;
  if (request.peer != kOwnPeer || request.sequence.committed >= generate.prompt_length) {
    conversation.origin = {.boundaries = generate.boundaries,
                           .cache_salt = generate.cache_salt,
                           .dials = generate.dials};
  }
  archive_->save(std::move(conversation));
}

void Engine::learn(const wire::Vocabulary& vocabulary) {
  matcher_.tree = std::make_shared<const TokenTree>(vocabulary, vocabulary_);
}

void Engine::bind(Request& request) {
  try {
    request.constraint = std::make_unique<Constraint>(request.generate, matcher_);
    end_if_complete(request);
  } catch (const base::Error& error) {
    finish(request, wire::Finish::kRefused, error.what());
  }
}

// False if the request's grammar has failed it.
bool Engine::sample(Request& request, std::span<const float> logits, wire::TokenId& token) {
  try {
    token = request.constraint
                ? sampler_.sample(request.generate, logits, request.constraint->mask())
                : sampler_.sample(request.generate, logits);
    return true;
  } catch (const base::Error& error) {
    finish(request, wire::Finish::kRefused, error.what());
    return false;
  }
}

void Engine::end_if_complete(Request& request) {
  try {
    if (request.constraint->is_complete()) finish(request, wire::Finish::kStop);
  } catch (const base::Error& error) {
    finish(request, wire::Finish::kRefused, error.what());
  }
}

void Engine::cancel(const wire::Peer& peer, wire::RequestId id) {
  if (Request* request = scheduler_.find(peer, id)) request->over = true;
}

std::size_t Engine::longest_request() {
  std::size_t longest = 0;
  for (const Request& request : scheduler_.requests()) {
    if (!request.over && request.peer != kOwnPeer)
      longest = std::max(longest, request.generate.tokens.size());
  }
  return longest;
}

wire::ComputeLoad Engine::load() const {
  const auto count = [](std::size_t number) { return static_cast<std::uint32_t>(number); };
  return {count(scheduler_.running().size()), count(scheduler_.waiting()), count(pages_.total()),
          count(pages_.in_use()), count(pages_.cached())};
}

// This also saves what an earlier process of the instance left unsaved.
void Engine::save_conversations() {
  if (!archive_) return;
  scheduler_.clear();
  archive_->flush();
  for (Conversation& conversation : pages_.recent_conversations(Archive::kMaxWaiting)) {
    archive_->save(std::move(conversation));
  }
  archive_->flush();
}

void Engine::stop_saving() {
  if (archive_) archive_->abandon();
}

bool Engine::tend_tiers() {
  forward_.remote().tend();
  // A cancelled stretch still has the slots that it has borrowed.
  return (forward_.gpus() != nullptr &&
          forward_.gpus()->tend(scheduler_.has_prompts() || log_.is_live())) ||
         encoder_.awaits_loader();
}

void Engine::report_tiers(std::vector<wire::GpuStatus>& gpus,
                          std::vector<wire::WorkerStatus>& workers) {
  if (forward_.gpus() != nullptr) forward_.gpus()->report(gpus);
  forward_.remote().report(workers);
}

// A sequence whose state has gone with a GPU goes on from the last one that had landed.
void Engine::reopen_lost() {
  for (Request& request : scheduler_.requests()) {
    if (!request.over && pages_.has_lost_state(request.sequence)) scheduler_.reopen(request);
  }
}

bool Engine::work() {
  if (forward_.gpus() != nullptr) reopen_lost();
  if (!store_.is_drive_silent()) {
    for (Request& request : scheduler_.requests()) request.awaits_drive = false;
  }
  scheduler_.update();
  encoder_.update();
  if (chunk_.empty()) stretch_.leave_gpu();
  if (!log_.is_live()) stretch_.release();
  reporter_.report_stages();
  reporter_.report_encoding();
  const bool answers = !scheduler_.decoders().empty();
  const bool prompts = scheduler_.has_prompts() || encoder_.has_work() ||
                       std::ranges::any_of(scheduler_.running(), [this](const Request* each) {
                         return !each->spans.all.empty() && may_be_restored(*each);
                       });
  if (!prompts) pace_.forget();
  if (!answers && !prompts) return false;

  const Clock::time_point start = Clock::now();
  const bool contended = answers && prompts;
  if (!contended) decode_credit_ = {};
  const bool decodes = answers && decode_credit_.count() >= 0;
  decodes ? decode() : encode_or_prefill();
  if (contended) decode_credit_ += decodes ? start - Clock::now() : Clock::now() - start;
  decode_credit_ = std::max<Clock::duration>(decode_credit_, -kMostDecodeDebt);
  return true;
}

bool Engine::prefetches(bool pays) const {
  return prefetch_ == base::Switch::kAuto ? pays : prefetch_ == base::Switch::kOn;
}

// False if it was given up.
bool Engine::plan_step() {
  subjects_.clear();
  for (Request* request : scheduler_.decoders()) {
    request->trail.reserve(trail_floats_);
    subjects_.push_back({request->generate.tokens,
                         std::min<std::size_t>(request->most_drafts(), store_.grant().draft_rows),
                         &request->forecast, &request->trail, request->sequence.pages,
                         pages_.state_of(request->sequence), request->spans.axes()});
  }
  try {
    speculator_.plan(subjects_);
  } catch (const StepAbandoned&) {
    return false;
  }
  scheduler_.plan_decode(step_);
  return true;
}

void Engine::decode() {
  const Clock::time_point start = Clock::now();
  hits_before_ = store_.decode_hits();
  misses_before_ = store_.decode_misses();
  if (!plan_step()) return;
  for (const Slice& slice : step_.slices) {
    if (!slice.request->announced) reporter_.report_progress(*slice.request, 0);
  }
  step_.step.prefetches = prefetches(payoff_.should_prefetch());
  const auto lost_ns = [this] { return times().waiting_ns + times().prefetch_ns; };
  const std::uint64_t lost_before_ns = lost_ns(), misses_before = store_.decode_misses();
  forward_.begin(forward_.decode(), step_.step);
  Course course = Course::kUnderWay;
  while (course == Course::kUnderWay) course = advance(step_);
  payoff_.record(store_.decode_misses() - misses_before, lost_ns() - lost_before_ns);
  for (const Slice& slice : step_.slices) pages_.drop_planned_states(slice.request->sequence);
  if (course != Course::kComplete) return;
  speculator_.record(step_.slices.size(), step_.step.rows.size() - step_.slices.size(),
                     std::chrono::nanoseconds(Clock::now() - start).count());
}

// While both are wanted, each gets half the time.
void Engine::encode_or_prefill() {
  if (restore_some()) return;
  const bool contended = encoder_.has_work() && scheduler_.has_prompts();
  if (!contended) encoder_credit_ = {};
  const Clock::time_point start = Clock::now();
  const bool encodes = encoder_.has_work() && encoder_credit_.count() >= 0;
  if (encodes) {
    encoder_.work();
  } else if (!prefill()) {
    encoder_credit_ = {};
  }
  if (contended) encoder_credit_ += encodes ? start - Clock::now() : Clock::now() - start;
}

// False if no batch could go on.
bool Engine::prefill() {
  if (chunk_.empty() && !scheduler_.stretch_waits()) {
    begin_chunk();
  } else if (express_.empty()) {
    scheduler_.plan_express(unlogged_rows());
    if (express_.empty()) express_credit_ = kExpressLead;
    if (!express_.empty()) begin_prompts(express_);
  }
  const Clock::time_point start = Clock::now();
  if (!express_.empty() && (chunk_.empty() || express_credit_.count() > 0)) {
    if (advance(express_) != Course::kUnderWay) express_.clear();
    express_credit_ =
        std::max<Clock::duration>(express_credit_ - (Clock::now() - start), -kExpressLead);
  } else if (!chunk_.empty()) {
    advance_chunk();
    express_credit_ += kExpressWeight * (Clock::now() - start);
  } else {
    return false;
  }
  return true;
}

// Workers spare the disk most of its reads.
std::size_t Engine::unlogged_rows() const {
  return store_.grant().workers > 0 ? SIZE_MAX
                                    : stretch_.rows_read_within(PrefillPace::kMostLostSeconds);
}

void Engine::begin_chunk() {
  std::size_t depth = 0;
  for (const Request* request : scheduler_.running()) {
    if (request->is_prompt()) depth = std::max(depth, request->sequence.committed);
  }
  scheduler_.plan_chunk({pace_.most_rows(depth, 1), unlogged_rows(), stretch_.moves_experts(),
                         store_.has_lent_to_towers() ? stretch_.most_rows() : SIZE_MAX});
  if (chunk_.empty()) return;
  pace_.begin(chunk_);
  begin_prompts(chunk_);
}

void Engine::begin_prompts(Batch& batch) {
  batch.step.prefetches =
      prefetches(payoff_.pays() || batch.step.rows.size() >= kRowsToAlwaysPrefetch);
  double share_done = 0;
  if (&batch == &chunk_ && scheduler_.is_in_stretch()) {
    stretch_.begin(batch.step,
                   batch.slices.size() > 1
                       ? batch.step.rows.size()
                       : pace_.most_rows(batch.step.rows.back().position, 1.0 / layers_));
    pace_.skip_to(stretch_.reach());
    share_done = pace_.share_done();
  } else {
    forward_.begin(executor_of(batch), batch.step);
  }
  for (const Slice& slice : batch.slices)
    reporter_.report_progress(*slice.request, share_done * slice.rows);
}

// Of a chunk, only whole layers count, since a layer's branches are unlike.
void Engine::advance_chunk() {
  const Clock::time_point start = Clock::now();
  const wire::WorkTimes before = times();
  const Course course = advance(chunk_);
  const PrefillPace::Times taken = split(Clock::now() - start, before, times());
  if (course == Course::kComplete) pace_.add(taken, {1});
  if (course != Course::kUnderWay) return chunk_.clear();
  pace_.add(taken, scheduler_.is_in_stretch()
                       ? stretch_.reach()
                       : Reach{static_cast<double>(forward_.prefill().layer()) / layers_});
}

Executor& Engine::executor_of(const Batch& batch) {
  return &batch == &step_    ? forward_.decode()
         : &batch == &chunk_ ? forward_.prefill()
                             : forward_.express();
}

bool Engine::may_be_restored(const Request& request) const {
  return archive_ && !request.searched_archive && !scheduler_.is_under_way(request);
}

bool Engine::restore_some() {
  if (!archive_) return false;
  for (Request* request : scheduler_.running()) {
    if (!may_be_restored(*request)) continue;
    const Tokens wanted = Tokens(request->generate.tokens).first(request->most_reused());
    std::vector<PageName>& names = request->saved_pages;
    if (names.empty()) names = archive_->find(request->sequence, wanted);
    request->searched_archive = !archive_->restore(request->sequence, wanted, names, kRestoreTurn);
    if (request->searched_archive) scheduler_.reopen(*request);
    return true;
  }
  return false;
}

// True once the batch has been through the whole program.
bool Engine::take_turn(Batch& batch) {
  const auto take = [this, &batch](std::size_t row, auto logits) {
    take_logits(batch, row, logits);
  };
  // A stretch in several chunks has one slice, so the rows' numbers in a chunk serve as well.
  const auto follow_in = [this, &batch](const Step& step, std::size_t first, const Rows& hidden) {
    head_->follow(step, first, hidden,
                  [&](std::size_t row) -> Trail& { return batch.slice_of(row).request->trail; });
  };
  if (&batch == &chunk_ && scheduler_.is_in_stretch()) return stretch_.advance(follow_in, take);
  const auto follow = [&](std::size_t first, const Rows& hidden) {
    follow_in(batch.step, first, hidden);
  };
  return executor_of(batch).advance(follow, take);
}

Engine::Course Engine::advance(Batch& batch) {
  try {
    check_in(batch);
    if (!take_turn(batch)) return Course::kUnderWay;
    complete(batch);
    return Course::kComplete;
  } catch (const StepAbandoned&) {
    return Course::kGivenUp;
  } catch (const NotFinite& error) {
    fail_row(batch, error);
  } catch (const base::Error& error) {
    fail(batch, error.what());
  }
  return Course::kGivenUp;
}

void Engine::complete(const Batch& batch) {
  for (const Slice& slice : batch.slices) {
    Request& request = *slice.request;
    const std::size_t end = batch.step.rows[slice.first_row].position + slice.rows;
    // What counts of drafts has been committed token by token.
    if (slice.drafts == 0 && !request.is_whole)
      scheduler_.commit(request, Tokens(request.generate.tokens).first(end));
    request.runs_alone = false;
    if (request.uncomputed() > 0 && !request.is_whole) continue;
    if (request.pooled) request.outcome.pooled = request.pooled->finish();
    finish(request, wire::Finish::kLength);  // it only scored, or pooled
  }
}

// Of several requests, or of a request and its drafts, only some may need the expert that cannot be
// read.
void Engine::fail(const Batch& batch, const std::string& error) {
  for (const Slice& slice : batch.slices) slice.request->runs_alone = true;
  if (batch.slices.size() > 1 || batch.slices.front().drafts > 0) return;
  finish(*batch.slices.front().request, wire::Finish::kFailed, error);
}

// For requests that may need no read, while this batch waits for a drive that may be hanging.
void Engine::make_way(const Batch& batch) {
  Request* alone = batch.slices.size() == 1 && batch.slices.front().drafts == 0
                       ? batch.slices.front().request
                       : nullptr;
  const auto could_go_on = [alone](const Request& other) {
    return &other != alone && !other.over && !other.awaits_drive;
  };
  if (std::ranges::none_of(scheduler_.requests(), could_go_on)) return;
  for (const Slice& slice : batch.slices) slice.request->runs_alone = true;
  if (alone != nullptr) alone->awaits_drive = true;
  throw StepAbandoned();
}

void Engine::fail_row(const Batch& batch, const NotFinite& error) {
  const Slice& slice = batch.slice_of(error.row);
  slice.request->runs_alone = true;
  if (slice.drafts == 0) finish(*slice.request, wire::Finish::kFailed, error.what());
}

void Engine::check_in() {
  if (!listen_()) throw StepAbandoned();
  // The loader may be waiting for a slot that a finished copy still holds.
  if (forward_.gpus() != nullptr) forward_.gpus()->settle();
}

// A row of a decode step costs too little to start again without it.
void Engine::check_in(const Batch& batch) {
  check_in();
  if (store_.is_stalled() && !batch.is_ending) make_way(batch);
  const bool is_prefill = &batch != &step_;
  if (is_prefill) reporter_.report_prefill();
  const auto over =
      std::ranges::count_if(batch.slices, [](const Slice& slice) { return slice.request->over; });
  if (over == std::ssize(batch.slices) || (is_prefill && over > 0 && !batch.is_ending))
    throw StepAbandoned();
}

void Engine::take_logits(Batch& batch, std::size_t row, std::span<const float> logits) {
  const Slice& slice = batch.slice_of(row);
  Request& request = *slice.request;
  if (request.pooled) return request.pooled->take(batch.step.rows[row].position, logits);
  wire::Generate& generate = request.generate;
  const bool is_first = row == slice.first_row;
  if (batch.is_ending && request.over) return;
  if (slice.drafts > 0 && !is_first && !has_come_true(batch.step.rows[row], request)) return;
  if (&batch == &step_ && trace_ != nullptr) trace_->keep(row);
  auto& token = std::get<wire::Token>(token_);
  token.id = generate.id;
  token.position = batch.step.rows[row].position + 1;
  const bool fresh = token.position == generate.tokens.size();
  if (!fresh) token.token = generate.tokens[token.position];
  if (fresh && !sample(request, logits, token.token)) return;
  token.drafts = is_first ? slice.drafts : 0;
  token.was_drafted = row - slice.first_row < slice.drafts &&
                      std::cmp_equal(token.token, batch.step.rows[row + 1].token);
  const bool counts_look_ups = &batch == &step_ && is_first;
  token.hits = counts_look_ups ? store_.decode_hits() - hits_before_ : 0;
  token.misses = counts_look_ups ? store_.decode_misses() - misses_before_ : 0;
  token.logprob = 0;
  token.top.clear();
  token.distribution.clear();
  if (generate.distributions) sampler_.distribute(logits, token.distribution);
  if (generate.top_logprobs || !fresh) {
    sampler_.score(logits, generate.top_logprobs.value_or(0), token);
  }
  if (fresh) sampler_.score_each(logits, generate.candidates, token.top);
  // Before the token leaves, so that a successor finds all that the gateway will send it.
  if (fresh) scheduler_.commit(request, generate.tokens);
  send(request, token_);
  request.last_scored = token.position;
  if (!fresh) return;

  batch.is_ending = &batch != &step_;
  generate.tokens.push_back(token.token);
  if (std::ranges::count(generate.stop_tokens, token.token) > 0)
    return finish(request, wire::Finish::kStop);
  if (request.constraint) end_if_complete(request);
  if (!request.wants_token()) finish(request, wire::Finish::kLength);
}

// A request whose gateway has gone is over.
void Engine::send(Request& request, const wire::Message& message) {
  if (!request.over && request.peer != kOwnPeer && !send_(request.peer, message))
    request.over = true;
}

void Engine::finish(Request& request, wire::Finish reason, const std::string& error) {
  if (reason == wire::Finish::kFailed) base::log_error("{}: {}", request.generate.label, error);
  request.outcome.reason = reason;
  request.outcome.error = error;
  send(request, request.outcome);
  request.over = true;
}

}  // namespace larder::compute
