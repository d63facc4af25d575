#include "services/compute/scheduler.h"

#include <algorithm>
#include <cassert>

namespace larder::compute {

void Batch::clear() {
  slices.clear();
  step.rows.clear();
}

const Slice& Batch::slice_of(std::size_t row) const {
  assert(row < step.rows.size());
  return *std::prev(std::ranges::upper_bound(slices, row, {}, &Slice::first_row));
}

Scheduler::Scheduler(PagePool& pages, const store::ComputeGrant& grant,
                     std::function<void(const Sequence&)> on_leave)
    : pages_(pages), grant_(grant), on_leave_(std::move(on_leave)) {
  running_.reserve(grant.parallel);
  decoders_.reserve(grant.parallel);
}

Request* Scheduler::find(const wire::Peer& peer, wire::RequestId id) {
  const auto found = std::ranges::find_if(requests_, [&](const Request& request) {
    return !request.over && request.generate.id == id && request.peer == peer;
  });
  return found == requests_.end() ? nullptr : &*found;
}

void Scheduler::close(Request& request, Batch& chunk) {
  if (std::ranges::count(chunk.slices, &request, &Slice::request) > 0) chunk.clear();
  pages_.close(request.sequence);
}

// The pool holds at least one whole context, so the oldest request always gets its pages. Those
// that have pages are the oldest ones.
bool Scheduler::find_pages(std::list<Request>::iterator request, Batch& chunk) {
  std::vector<wire::TokenId>& tokens = request->generate.tokens;
  Sequence& sequence = request->sequence;
  if (!sequence.is_open()) {
    tokens.reserve(request->token_limit);
    sequence.pages.reserve(base::divide_up(request->token_limit, kernels::kPageKeys));
    sequence.planned.reserve(1 + grant_.draft_rows);
    request->forecast.reserve(grant_.draft_rows);
  }
  const auto take = [&] {
    return sequence.is_open() ? pages_.grow(sequence, tokens.size())
                              : pages_.open(sequence, tokens, request->most_reused());
  };
  for (auto youngest = requests_.end(); !take(); close(*youngest, chunk)) {
    do {
      if (--youngest == request) return false;
    } while (!youngest->sequence.is_open());
  }
  return true;
}

bool Scheduler::reopen(Request& request) {
  pages_.close(request.sequence);
  return pages_.open(request.sequence, request.generate.tokens, request.most_reused());
}

void Scheduler::add_rows(Batch& batch, Request& request, std::size_t rows) {
  batch.slices.push_back({&request, batch.step.rows.size(), rows});
  Sequence& sequence = request.sequence;
  const std::vector<wire::TokenId>& tokens = request.generate.tokens;
  const std::uint32_t first = sequence.committed;
  assert(rows > 0 && first + rows <= tokens.size());
  assert(first + rows <= sequence.pages.size() * kernels::kPageKeys);
  pages_.drop_planned_states(sequence);
  if (request.wants_snapshot_at(first)) pages_.keep_state(sequence);
  for (std::uint32_t position = first; position < first + rows; ++position) {
    const std::uint32_t next = position + 1;
    const bool ends = next == first + rows;
    const bool has_state = pages_.state_bytes() > 0 && (ends || request.wants_snapshot_at(next));
    batch.step.rows.push_back(
        {.token = static_cast<std::uint32_t>(tokens[position]),
         .position = position,
         .pages = sequence.pages.data(),
         .wants_logits =
             next == tokens.size() ? request.wants_token() : request.wants_score_at(next),
         .earlier_rows = position - first,
         .state_before = pages_.state_of(sequence),
         .state_after = has_state ? pages_.plan_state(sequence, next, !ends) : nullptr});
  }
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

void Scheduler::update(Batch& chunk) {
  requests_.remove_if([&](Request& request) {
    if (!request.over) return false;
    on_leave_(request.sequence);
    close(request, chunk);
    return true;
  });
  running_.clear();
  for (auto request = requests_.begin();
       request != requests_.end() && running_.size() < grant_.parallel &&
       find_pages(request, chunk);
       ++request) {
    running_.push_back(&*request);
  }
  decoders_.clear();
  std::ranges::remove_copy_if(running_, std::back_inserter(decoders_), &Request::is_prompt);
  if (const auto alone = std::ranges::find_if(decoders_, &Request::runs_alone);
      alone != decoders_.end()) {
    decoders_ = {*alone};
  }
}

void Scheduler::clear(Batch& chunk) {
  for (Request& request : requests_) request.over = true;
  update(chunk);
}

bool Scheduler::has_prompts() const { return std::ranges::any_of(running_, &Request::is_prompt); }

void Scheduler::plan_decode(Batch& batch) {
  batch.clear();
  for (Request* request : decoders_) {
    add_rows(batch, *request, 1);
    add_drafts(batch, *request);
  }
  assert(batch.step.rows.size() <= grant_.decode_rows());
}

void Scheduler::plan_chunk(Batch& batch) {
  batch.clear();
  std::vector<Request*> prompts;
  for (Request* request : running_) {
    // Another may since have computed more of its prefix.
    if (request->is_prompt() && reopen(*request) && request->is_prompt())
      prompts.push_back(request);
  }
  if (const auto alone = std::ranges::find_if(prompts, &Request::runs_alone);
      alone != prompts.end()) {
    prompts = {*alone};
  }

  // Prompts that fit in half a chunk go first, so that none waits out a long one.
  std::size_t left = grant_.prefill_chunk;
  std::vector<Request*> longer;
  for (Request* request : prompts) {
    if (request->uncomputed() + grant_.prefill_chunk / 2 <= left) {
      left -= request->uncomputed();
      add_rows(batch, *request, request->uncomputed());
    } else {
      longer.push_back(request);
    }
  }
  for (Request* request : longer) {
    const std::size_t rows = std::min(request->uncomputed(), left);
    if (rows > 0) add_rows(batch, *request, rows);
    left -= rows;
  }
}

}  // namespace larder::compute
