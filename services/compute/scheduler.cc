#include "services/compute/scheduler.h"

#include <algorithm>
#include <cassert>

#include "shared/program/scratch.h"

namespace larder::compute {
namespace {

constexpr std::size_t kExpressSteps = 4;   // that a short prompt takes at most
constexpr std::size_t kLeastStretch = 32;  // fewer tokens read only a part of the experts
// Kept free for each older answer as a stretch begins, since preemption would cost all its work.
constexpr std::size_t kSparePositions = 4096;

}  // namespace

void Batch::clear() {
  slices.clear();
  step.rows.clear();
}

const Slice& Batch::slice_of(std::size_t row) const {
  assert(row < step.rows.size());
  return *std::prev(std::ranges::upper_bound(slices, row, {}, &Slice::first_row));
}

bool Batch::has(const Request& request) const {
  return std::ranges::count(slices, &request, &Slice::request) > 0;
}

Scheduler::Scheduler(PagePool& pages, StretchLog& log, const store::ComputeGrant& grant,
                     Hooks hooks)
    : pages_(pages), log_(log), grant_(grant), hooks_(std::move(hooks)) {
  running_.reserve(grant.parallel);
  decoders_.reserve(grant.parallel);
}

Request& Scheduler::add(Request request) {
  request.group = std::hash<std::string>()(request.generate.label);
  may_admit_ = true;
  return requests_.emplace_back(std::move(request));
}

Request* Scheduler::find(const wire::Peer& peer, wire::RequestId id) {
  const auto found = std::ranges::find_if(requests_, [&](const Request& request) {
    return !request.over && request.generate.id == id && request.peer == peer;
  });
  return found == requests_.end() ? nullptr : &*found;
}

bool Scheduler::is_under_way(const Request& request) const {
  return &request == stretcher_ || chunk_.has(request) || express_.has(request);
}

void Scheduler::commit(Request& request, Tokens tokens) {
  if (&request == stretcher_) {
    stretcher_ = nullptr;
    log_.end();
  }
  may_admit_ |= request.is_prompt();
  pages_.commit(request.sequence, tokens);
}

// A client that has timed out will send its prompt again.
void Scheduler::close(Request& request) {
  for (Batch* batch : {&chunk_, &express_}) {
    if (batch->has(request)) batch->clear();
  }
  if (&request == stretcher_) {
    stretcher_ = nullptr;
    request.over ? log_.suspend(request.sequence) : log_.end();
  }
  pages_.close(request.sequence);
  // What it now loses to eviction is saved first.
  request.searched_archive = false;
  request.is_saved.reset();
  request.saved_pages.clear();
  may_admit_ = true;
}

bool Scheduler::reopen(Request& request) {
  assert(!is_under_way(request));
  pages_.close(request.sequence);
  may_admit_ = true;
  return pages_.open(request.sequence, request.generate.tokens, request.most_reused());
}

// The pool holds at least one whole context, so the oldest request always gets its pages. A stretch
// has the most to lose, and goes last.
void Scheduler::grow(Place request) {
  while (!pages_.grow(request->sequence, request->generate.tokens.size())) {
    if (log_.is_suspended()) {
      log_.end();
      continue;
    }
    Request* victim = &*request;
    for (auto younger = std::next(request); younger != requests_.end(); ++younger) {
      if (younger->sequence.is_open() && (&*younger != stretcher_ || victim == &*request))
        victim = &*younger;
    }
    close(*victim);
    if (victim == &*request) return;
  }
}

std::size_t Scheduler::short_rows() const {
  return kExpressSteps * program::express_rows(grant_.prefill_chunk);
}

// Only if it would get rows in the next chunk.
bool Scheduler::has_room_for_long_prompt() const {
  std::size_t rows = 0;
  for (const Request* request : running_) rows += is_long(request) ? request->uncomputed() : 0;
  return rows < grant_.prefill_chunk;
}

// Of a request that waits: whether it is short, or will be once it has been restored.
bool Scheduler::is_soon_done(Request& request) {
  const Tokens tokens = request.generate.tokens, reused = tokens.first(request.most_reused());
  if (tokens.size() <= pages_.reusable(request.sequence.salt, reused) + short_rows()) return true;
  if (request.searched_archive || reused.size() + short_rows() < tokens.size()) return false;
  if (!request.is_saved)
    request.is_saved =
        hooks_.is_saved(request.sequence.salt, tokens.first(tokens.size() - short_rows()));
  return *request.is_saved;
}

std::size_t Scheduler::places_of(std::size_t group) const {
  return std::ranges::count(running_, group, &Request::group);
}

// The youngest of the call that has the most places, if that leaves it no fewer than this one's.
Request* Scheduler::place_to_take_for(const Request& request) const {
  Request* victim = nullptr;
  std::size_t most = places_of(request.group) + 2;
  for (Request* other : running_) {
    if (is_under_way(*other) || places_of(other->group) < most) continue;
    victim = other;
    most = places_of(other->group);
  }
  return victim;
}

bool Scheduler::open(Request& request) {
  const auto try_open = [&] {
    return pages_.open(request.sequence, request.generate.tokens, request.most_reused());
  };
  if (try_open()) return true;
  may_admit_ |= log_.is_awaited();
  if (!log_.is_suspended() || log_.is_awaited()) return false;
  log_.end();
  return try_open();
}

void Scheduler::list_running() {
  running_.clear();
  for (Request& request : requests_) {
    if (request.sequence.is_open()) running_.push_back(&request);
  }
}

// Once one has found no pages, others pass it only while it would have to wait anyway.
void Scheduler::admit() {
  std::vector<Request*> candidates;
  for (Request& request : requests_) {
    if (!request.sequence.is_open()) candidates.push_back(&request);
  }
  const auto places = [this](const Request* request) { return places_of(request->group); };
  std::ranges::stable_sort(candidates, {}, places);
  // Before any other can take its pages.
  const auto resumes = [this](const Request* request) {
    return log_.serves(request->sequence.salt, request->generate.tokens, request->most_reused());
  };
  if (const auto found = std::ranges::find_if(candidates, resumes); found != candidates.end())
    std::rotate(candidates.begin(), found, found + 1);
  bool lacks_pages = false;
  for (auto next = candidates.begin(); next != candidates.end();) {
    Request& request = **next++;
    Request* victim = running_.size() < grant_.parallel ? nullptr : place_to_take_for(request);
    if (running_.size() == grant_.parallel && victim == nullptr) return;
    if (lacks_pages && has_room_for_long_prompt()) return;
    if (resumes(&request)) {
      log_.resume(request.sequence);
      stretcher_ = &request;
      request.searched_archive = true;
    } else if (!has_room_for_long_prompt() && !is_soon_done(request)) {
      continue;
    } else if (!open(request)) {
      lacks_pages = true;
      continue;
    }
    request.generate.tokens.reserve(request.token_limit);
    request.sequence.pages.reserve(base::divide_up(request.token_limit, kernels::kPageKeys));
    request.sequence.planned.reserve(1 + grant_.draft_rows);
    request.forecast.reserve(grant_.draft_rows);
    if (victim != nullptr) close(*victim);
    list_running();
    std::ranges::stable_sort(next, candidates.end(), {}, places);
  }
}

void Scheduler::update() {
  requests_.remove_if([&](Request& request) {
    if (!request.over) return false;
    hooks_.on_leave(request.sequence);
    close(request);
    return true;
  });
  log_.end_if_forgotten();
  for (auto request = requests_.begin(); request != requests_.end(); ++request) {
    if (request->sequence.is_open()) grow(request);
  }
  list_running();
  if (std::exchange(may_admit_, false) && waiting() > 0) admit();
  decoders_.clear();
  // One that has its first token waits for the rest of its batch, which has yet to be committed.
  std::ranges::copy_if(running_, std::back_inserter(decoders_), [this](const Request* request) {
    return !request->is_prompt() && !is_under_way(*request);
  });
  if (const auto alone = std::ranges::find_if(decoders_, &Request::runs_alone);
      alone != decoders_.end()) {
    decoders_ = {*alone};
  }
}

void Scheduler::clear() {
  for (Request& request : requests_) request.over = true;
  update();
}

bool Scheduler::has_prompts() const {
  return !chunk_.empty() || !express_.empty() || std::ranges::any_of(running_, &Request::is_prompt);
}

void Scheduler::plan_states(Request& request, std::size_t rows) {
  Sequence& sequence = request.sequence;
  const std::size_t end = sequence.committed + rows;
  pages_.drop_planned_states(sequence);
  if (pages_.state_bytes() == 0) return;
  if (request.wants_snapshot_at(sequence.committed)) pages_.keep_state(sequence);
  for (std::size_t position = sequence.committed + 1; position <= end; ++position) {
    if (position == end || request.wants_snapshot_at(position))
      pages_.plan_state(sequence, position, position < end);
  }
}

void Scheduler::add_planned_rows(Batch& batch, Request& request, std::size_t rows) {
  const Slice& slice = batch.slices.emplace_back(Slice{&request, batch.step.rows.size(), rows});
  const Sequence& sequence = request.sequence;
  const std::vector<wire::TokenId>& tokens = request.generate.tokens;
  const std::uint32_t first = sequence.committed;
  assert(rows > 0 && first + rows <= tokens.size());
  assert(first + rows <= sequence.pages.size() * kernels::kPageKeys);
  for (std::uint32_t position = first; position < first + rows; ++position) {
    const std::uint32_t next = position + 1;
    batch.step.rows.push_back({.token = static_cast<std::uint32_t>(tokens[position]),
                               .position = position,
                               .pages = sequence.pages.data(),
                               .wants_logits = next == tokens.size() ? request.wants_token()
                                                                     : request.wants_score_at(next),
                               .earlier_rows = position - first,
                               .state_before = pages_.state_of(sequence),
                               .dials = request.generate.dials});
  }
  for (const Sequence::PlannedState& state : sequence.planned)
    batch.step.rows[slice.first_row + state.position - first - 1].state_after =
        pages_.bytes_of(state);
}

void Scheduler::add_rows(Batch& batch, Request& request, std::size_t rows) {
  plan_states(request, rows);
  add_planned_rows(batch, request, rows);
}

// Any row may turn out to be the last that counts, so each leaves a state.
void Scheduler::add_drafts(Batch& batch, Request& request) {
  Sequence& sequence = request.sequence;
  for (const Draft& draft : request.forecast.chosen()) {
    StepRow row = batch.step.rows.back();
    if (!pages_.grow(sequence, row.position + 2)) return;
    row.token = draft.token;
    ++row.position;
    ++row.earlier_rows;
    if (row.state_after != nullptr)
      row.state_after = pages_.plan_state(sequence, row.position + 1, false);
    batch.step.rows.push_back(row);
    ++batch.slices.back().rows;
    ++batch.slices.back().drafts;
  }
}

void Scheduler::plan_decode(Batch& batch) {
  batch.clear();
  for (Request* request : decoders_) {
    add_rows(batch, *request, 1);
    add_drafts(batch, *request);
  }
  assert(batch.step.rows.size() <= grant_.decode_rows());
}

std::vector<Request*> Scheduler::find_prompts(std::size_t most_rows) {
  std::vector<Request*> prompts;
  for (Request* request : running_) {
    if (!request->is_prompt() || request->uncomputed() > most_rows || is_under_way(*request))
      continue;
    // Another may since have computed more of its prefix.
    if (reopen(*request) && request->is_prompt()) prompts.push_back(request);
  }
  const auto alone = std::ranges::find_if(prompts, &Request::runs_alone);
  return alone == prompts.end() ? prompts : std::vector{*alone};
}

bool Scheduler::may_stretch(const Request& request) const {
  std::size_t spare_pages = 0;
  for (const Request* older : running_) {
    if (older == &request) break;
    const std::size_t left = older->token_limit - older->generate.tokens.size();
    spare_pages += base::divide_up(std::min(left, kSparePositions), kernels::kPageKeys);
  }
  return grant_.stretch > 0 && !log_.is_awaited() && spare_pages <= pages_.available();
}

void Scheduler::begin_stretch(Request& request) {
  log_.end();  // a suspended one, whose states this one may need
  const std::size_t rows = std::min<std::size_t>(request.uncomputed(), grant_.stretch);
  add_rows(chunk_, request, rows);
  log_.begin(request.sequence,
             Tokens(request.generate.tokens).first(request.sequence.committed + rows));
  stretcher_ = &request;
}

void Scheduler::plan_chunk(const ChunkBounds& bounds) {
  assert(chunk_.empty());
  if (stretcher_ != nullptr)
    return add_planned_rows(chunk_, *stretcher_,
                            log_.end_position() - stretcher_->sequence.committed);
  std::vector<Request*> prompts = find_prompts(SIZE_MAX);
  if (prompts.empty()) return;

  // Prompts that fit in half a chunk go first, so that none waits out a long one.
  const std::size_t most_rows = std::min<std::size_t>(bounds.rows, grant_.prefill_chunk);
  const auto is_small = [&](const Request* each) { return each->uncomputed() <= most_rows / 2; };
  Request& oldest = *prompts.front();
  const bool is_too_long =
      oldest.uncomputed() > most_rows && std::ranges::none_of(prompts, is_small);
  const bool reads_too_long =
      bounds.reads_too_long && prompts.size() == 1 && oldest.uncomputed() >= kLeastStretch;
  if ((is_too_long || reads_too_long) && may_stretch(oldest)) return begin_stretch(oldest);

  std::size_t left = most_rows;
  std::vector<Request*> longer;
  for (Request* request : prompts) {
    if (request->uncomputed() + most_rows / 2 <= left) {
      left -= request->uncomputed();
      add_rows(chunk_, *request, request->uncomputed());
    } else {
      longer.push_back(request);
    }
  }
  for (Request* request : longer) {
    const std::size_t rows = std::min(request->uncomputed(), left);
    if (rows > 0) add_rows(chunk_, *request, rows);
    left -= rows;
  }
}

// The shortest first.
void Scheduler::plan_express() {
  assert(express_.empty());
  std::vector<Request*> prompts = find_prompts(short_rows());
  std::ranges::stable_sort(prompts, {}, &Request::uncomputed);
  std::size_t left = program::express_rows(grant_.prefill_chunk);
  for (Request* request : prompts) {
    const std::size_t rows = std::min(request->uncomputed(), left);
    if (rows > 0) add_rows(express_, *request, rows);
    left -= rows;
  }
}

}  // namespace larder::compute
