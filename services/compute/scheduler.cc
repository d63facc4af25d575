#include "services/compute/scheduler.h"

#include <algorithm>
#include <cassert>

#include "shared/program/scratch.h"

namespace larder::compute {
namespace {

constexpr std::size_t kExpressSteps = 4;  // that a short prompt takes at most
// Kept free for each older answer as a stretch begins, since preemption would cost all its work.
constexpr std::size_t kSparePositions = 4096;

}  // namespace

Scheduler::Scheduler(PagePool& pages, StretchLog& log, const store::ComputeGrant& grant,
                     Hooks hooks)
    : pages_(pages), log_(log), grant_(grant), hooks_(std::move(hooks)) {
  running_.reserve(grant.parallel);
  decoders_.reserve(grant.parallel);
}

Request& Scheduler::add(Request request) {
  request.group = std::hash<std::string>()(request.generate.label);
  may_admit_ = true;
  log_.note_arrival();
  return requests_.emplace_back(std::move(request));
}

Request* Scheduler::find(const wire::Peer& peer, wire::RequestId id) {
  const auto found = std::ranges::find_if(requests_, [&](const Request& request) {
    return !request.over && request.generate.id == id && request.peer == peer;
  });
  return found == requests_.end() ? nullptr : &*found;
}

bool Scheduler::is_under_way(const Request& request) const {
  return is_stretching(request) || chunk_.has(request) || express_.has(request);
}

void Scheduler::commit(Request& request, Tokens tokens) {
  if (is_stretching(request)) end_stretch();
  may_admit_ |= request.is_prompt();
  pages_.commit(request.sequence, tokens);
}

// A client that has timed out will send its prompt again.
void Scheduler::close(Request& request) {
  for (Batch* batch : {&chunk_, &express_}) {
    if (batch->has(request)) batch->clear();
  }
  if (is_stretching(request)) {
    if (request.over && log_.prompts() == 1) {
      log_.suspend(request.sequence);
    } else {
      log_.end();
    }
    stretching_.clear();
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
      end_stretch();
      continue;
    }
    Request* victim = &*request;
    for (auto younger = std::next(request); younger != requests_.end(); ++younger) {
      if (younger->sequence.is_open() && (!is_stretching(*younger) || victim == &*request))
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
  end_stretch();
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
  const auto suspended = [this](const Request* request) {
    return log_.find(request->sequence.salt, request->generate.tokens, request->most_reused());
  };
  // Before any other can take their pages.
  if (const auto found = std::ranges::find_if(
          candidates, [&](const Request* request) { return suspended(request).has_value(); });
      found != candidates.end())
    std::rotate(candidates.begin(), found, found + 1);
  bool lacks_pages = false;
  for (auto next = candidates.begin(); next != candidates.end();) {
    Request& request = **next++;
    Request* victim = running_.size() < grant_.parallel ? nullptr : place_to_take_for(request);
    if (running_.size() == grant_.parallel && victim == nullptr) return;
    if (lacks_pages && has_room_for_long_prompt()) return;
    if (const std::optional<std::size_t> prompt = suspended(&request)) {
      log_.resume(*prompt, request.sequence);
      stretching_.resize(log_.prompts());
      stretching_[*prompt] = &request;
      request.searched_archive = true;
    } else if (log_.prompts() > 1 && log_.is_suspended()) {
      may_admit_ = true;  // the suspended prompts have its place and its states, for a moment
      continue;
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
    const auto awaits_end = [&](const Batch& batch) {
      return batch.is_ending && batch.has(request);
    };
    if (!request.over || awaits_end(chunk_) || awaits_end(express_)) return false;
    hooks_.on_leave(request);
    close(request);
    return true;
  });
  if (log_.is_forgotten()) end_stretch();
  for (auto request = requests_.begin(); request != requests_.end(); ++request) {
    if (request->sequence.is_open()) grow(request);
  }
  list_running();
  if (std::exchange(may_admit_, false) && waiting() > 0) admit();
  decoders_.clear();
  // One that has its first token waits for the rest of its batch, which has yet to be committed.
  std::ranges::copy_if(running_, std::back_inserter(decoders_), [this](const Request* request) {
    return !request->is_prompt() && !request->awaits_drive && !is_under_way(*request);
  });
  if (const auto alone = std::ranges::find_if(decoders_, &Request::runs_alone);
      alone != decoders_.end()) {
    decoders_ = {*alone};
  }
}

void Scheduler::clear() {
  for (Request& request : requests_) request.over = true;
  chunk_.clear();
  express_.clear();
  update();
}

bool Scheduler::has_prompts() const {
  return !chunk_.empty() || !express_.empty() ||
         std::ranges::any_of(running_, [this](const Request* each) {
           return each->is_prompt() && !each->awaits_drive &&
                  (is_stretching(*each) ? !stretch_lacks_spans() : each->ready_rows() > 0);
         });
}

void Scheduler::plan_decode(Batch& batch) {
  batch.clear();
  for (Request* request : decoders_) {
    batch.add_rows(pages_, *request, 1);
    batch.add_drafts(pages_);
  }
  assert(batch.step.rows.size() <= grant_.decode_rows());
}

std::vector<Request*> Scheduler::find_prompts(std::size_t most_rows) {
  std::vector<Request*> prompts;
  for (Request* request : running_) {
    if (!request->is_prompt() || request->awaits_drive || request->uncomputed() > most_rows ||
        is_under_way(*request))
      continue;
    // Another may since have computed more of its prefix.
    if ((request->is_whole || reopen(*request)) && request->is_prompt() &&
        request->ready_rows() > 0)
      prompts.push_back(request);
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
  return grant_.stretch > 0 && spare_pages <= pages_.available();
}

bool Scheduler::is_stretching(const Request& request) const {
  return std::ranges::count(stretching_, &request) > 0;
}

bool Scheduler::stretch_lacks_spans() const {
  for (std::size_t prompt = 0; prompt < stretching_.size(); ++prompt) {
    Request* request = stretching_[prompt];
    if (request == nullptr) continue;
    const std::size_t first = request->sequence.committed;
    const PromptSpan* span = request->spans.first_lacking(first);
    if (span != nullptr && span->place.first < first + log_.rows_of(prompt)) return true;
  }
  return false;
}

bool Scheduler::stretch_waits() const {
  const auto awaits_drive = [](const Request* each) {
    return each != nullptr && each->awaits_drive;
  };
  return std::ranges::any_of(stretching_, awaits_drive) || stretch_lacks_spans();
}

void Scheduler::end_idle_stretch() {
  if ((log_.is_suspended() && !log_.is_awaited()) || stretch_lacks_spans()) end_stretch();
}

void Scheduler::end_stalled_stretch() {
  if (!stretch_lacks_spans() || !express_.empty()) return;
  const std::size_t rows = program::express_rows(grant_.prefill_chunk);
  const auto can_pass = [&](const Request* each) {
    return each->is_prompt() && !is_long(each) && !is_stretching(*each) &&
           each->ready_rows(rows) > 0;
  };
  if (std::ranges::none_of(running_, can_pass)) end_stretch();
}

// Of the chunk, as it has been planned.
void Scheduler::begin_stretch() {
  end_stretch();
  std::vector<StretchLog::Part> parts;
  for (const Slice& slice : chunk_.slices) {
    const Sequence& sequence = stretching_.emplace_back(slice.request)->sequence;
    parts.push_back(
        {&sequence, Tokens(slice.request->generate.tokens).first(sequence.committed + slice.rows)});
  }
  log_.begin(parts);
}

void Scheduler::end_stretch() {
  stretching_.clear();
  log_.end();
}

// Prompts that fit in half a chunk go first, so that none waits out a long one. An encoder's
// inputs go in order, or a long one might never find room.
void Scheduler::share_chunk(std::span<Request* const> prompts, std::size_t most_rows) {
  std::size_t left = most_rows;
  std::vector<Request*> longer;
  for (Request* request : prompts) {
    if (!request->is_whole && request->ready_rows() + most_rows / 2 <= left) {
      left -= request->ready_rows();
      chunk_.add_rows(pages_, *request, request->ready_rows());
    } else {
      longer.push_back(request);
    }
  }
  for (Request* request : longer) {
    if (chunk_.empty()) left = std::max(left, request->least_rows());
    const std::size_t rows = request->ready_rows(left);
    if (rows > 0) chunk_.add_rows(pages_, *request, rows);
    left -= rows;
  }
}

void Scheduler::plan_chunk(const ChunkBounds& bounds) {
  assert(chunk_.empty());
  if (log_.is_awaited() || (log_.is_suspended() && !stretching_.empty())) return;
  if (stretching_.size() > 1 && std::ranges::any_of(stretching_, &Request::runs_alone))
    end_stretch();
  for (std::size_t prompt = 0; prompt < stretching_.size(); ++prompt)
    chunk_.add_planned_rows(pages_, *stretching_[prompt], log_.rows_of(prompt));
  if (!chunk_.empty()) return;
  const std::vector<Request*> prompts = find_prompts(SIZE_MAX);
  if (prompts.empty()) return;

  const std::size_t most_rows = std::min<std::size_t>(bounds.rows, grant_.prefill_chunk);
  const auto is_small = [&](const Request* each) { return each->ready_rows() <= most_rows / 2; };
  Request& oldest = *prompts.front();
  const std::size_t longest = std::min<std::size_t>(grant_.stretch, bounds.stretch_rows);
  if (bounds.moves_experts && oldest.ready_rows() > most_rows && oldest.ready_rows(longest) > 0 &&
      std::ranges::none_of(prompts, is_small) && may_stretch(oldest)) {
    end_stretch();  // a suspended one, whose states this one may need
    chunk_.add_rows(pages_, oldest, oldest.ready_rows(longest));
    return begin_stretch();
  }
  // A few short chunks are worth it, to leave the log to a stretch whose client may try again.
  std::size_t rows = 0;
  for (const Request* request : prompts) rows += request->ready_rows();
  const bool spares_log = log_.is_suspended() && rows / kExpressSteps < bounds.unlogged_rows;
  share_chunk(prompts, spares_log ? std::min(most_rows, bounds.unlogged_rows) : most_rows);
  if (longest > 0 && chunk_.step.rows.size() > bounds.unlogged_rows) begin_stretch();
}

// The shortest first.
void Scheduler::plan_express(std::size_t most_rows) {
  assert(express_.empty());
  std::size_t left = std::min(program::express_rows(grant_.prefill_chunk), most_rows);
  std::vector<Request*> prompts = find_prompts(kExpressSteps * left);
  std::ranges::stable_sort(prompts, {}, &Request::uncomputed);
  for (Request* request : prompts) {
    const std::size_t rows = request->ready_rows(left);
    if (rows > 0) express_.add_rows(pages_, *request, rows);
    left -= rows;
  }
}

}  // namespace larder::compute
