#include "services/compute/batch.h"

#include <algorithm>
#include <cassert>

namespace larder::compute {
namespace {

void plan_states(PagePool& pages, Request& request, std::size_t rows) {
  Sequence& sequence = request.sequence;
  const std::size_t end = sequence.committed + rows;
  pages.drop_planned_states(sequence);
  if (pages.state_bytes() == 0) return;
  if (request.wants_snapshot_at(sequence.committed)) pages.keep_state(sequence);
  for (std::size_t position = sequence.committed + 1; position <= end; ++position) {
    if (position == end || request.wants_snapshot_at(position))
      pages.plan_state(sequence, position, position < end);
  }
}

}  // namespace

void Batch::clear() {
  slices.clear();
  is_ending = false;
  step.rows.clear();
}

const Slice& Batch::slice_of(std::size_t row) const {
  assert(row < step.rows.size());
  return *std::prev(std::ranges::upper_bound(slices, row, {}, &Slice::first_row));
}

bool Batch::has(const Request& request) const {
  return std::ranges::count(slices, &request, &Slice::request) > 0;
}

void Batch::add_planned_rows(const PagePool& pages, Request& request, std::size_t rows) {
  const Slice& slice = slices.emplace_back(Slice{&request, step.rows.size(), rows});
  const Sequence& sequence = request.sequence;
  const std::vector<wire::TokenId>& tokens = request.generate.tokens;
  const std::uint32_t first = sequence.committed, end = first + rows;
  const std::uint32_t second = request.generate.second_segment;
  assert(rows > 0 && end <= tokens.size() && (!request.is_whole || rows == tokens.size()));
  assert(end <= sequence.pages.size() * kernels::kPageKeys);
  for (std::uint32_t position = first; position < end; ++position) {
    step.rows.push_back({.token = static_cast<std::uint32_t>(tokens[position]),
                         .position = position,
                         .pages = sequence.pages.data(),
                         .wants_logits = request.wants_row(position),
                         .earlier_rows = position - first,
                         .state_before = pages.state_of(sequence),
                         .dials = request.generate.dials,
                         .later_in_span = request.is_whole ? end - 1 - position : 0,
                         .segment = second > 0 && position >= second ? 1U : 0U});
    request.spans.fill_in(step.rows.back());
  }
  for (const Sequence::PlannedState& state : sequence.planned)
    step.rows[slice.first_row + state.position - first - 1].state_after = pages.bytes_of(state);
}

void Batch::add_rows(PagePool& pages, Request& request, std::size_t rows) {
  plan_states(pages, request, rows);
  add_planned_rows(pages, request, rows);
}

// Any row may turn out to be the last that counts, so each leaves a state.
void Batch::add_drafts(PagePool& pages) {
  Request& request = *slices.back().request;
  Sequence& sequence = request.sequence;
  for (const Draft& draft : request.forecast.chosen()) {
    StepRow row = step.rows.back();
    if (!pages.grow(sequence, row.position + 2)) return;
    row.token = draft.token;
    ++row.position;
    ++row.earlier_rows;
    if (row.state_after != nullptr)
      row.state_after = pages.plan_state(sequence, row.position + 1, false);
    step.rows.push_back(row);
    ++slices.back().rows;
    ++slices.back().drafts;
  }
}

}  // namespace larder::compute
