#include "services/compute/sequences/stretch_log.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "shared/base/hash.h"

namespace larder::compute {
namespace {

// Long enough for a client that has timed out to ask again. Until then, it holds expert slots.
constexpr std::chrono::minutes kMostSuspended{2};
constexpr std::chrono::seconds kMostAwaited{1};

}  // namespace

// `end` commits the stretch, and `has_work` what follows it here.
struct StretchLog::Header {
  std::atomic<std::uint32_t> end;
  std::uint32_t first;
  std::uint64_t sizes;  // a hash of those by which the lists lie
  base::Digest salt;
  std::optional<StateId> state;
  std::uint32_t planned_count;
  std::array<Sequence::PlannedState, 8> planned;

  std::atomic<bool> has_work;
  Layout layout;
  std::atomic<Cursor> cursor;
};

StretchLog::StretchLog(PagePool& pool, const store::ComputeGrant& grant) : pool_(pool) {
  static_assert(std::atomic<Cursor>::is_always_lock_free);
  kernels::ops::Carver carver(pool.stretch_memory());
  const store::StretchSpace space(grant, pool.state_bytes(), carver);
  assert(sizeof(Header) <= space.header.size());
  header_ = reinterpret_cast<Header*>(space.header.data());
  tokens_ = space.tokens;
  pages_ = space.pages;
  wants_logits_ = space.wants_logits;
  states_ = space.states;
  parking_ = space.parking;

  const std::uint64_t sizes =
      base::Hash().add(grant.context).add(grant.stretch).add(grant.parking_bytes).value();
  if (header_->sizes != sizes) header_->end = 0;
  header_->sizes = sizes;
  if (!is_live()) return;
  suspended_ = {.committed = header_->first, .state = header_->state, .salt = header_->salt};
  suspended_.planned.assign(header_->planned.begin(),
                            header_->planned.begin() + header_->planned_count);
  pool.reclaim(suspended_, pages_.first(base::divide_up(end_position(), kernels::kPageKeys)));
  suspended_at_ = Clock::now();
  awaited_until_ = suspended_at_ + kMostAwaited;
}

bool StretchLog::is_live() const { return end_position() > 0; }
std::size_t StretchLog::end_position() const { return header_->end; }

void StretchLog::begin(const Sequence& sequence, Tokens tokens) {
  assert(tokens.size() <= tokens_.size() && sequence.planned.size() <= header_->planned.size());
  assert(tokens.size() - sequence.committed <= wants_logits_.size());
  assert(!is_live());
  forget_work();
  header_->first = sequence.committed;
  header_->salt = sequence.salt;
  header_->state = sequence.state;
  header_->planned_count = sequence.planned.size();
  std::ranges::copy(sequence.planned, header_->planned.begin());
  std::ranges::copy(tokens, tokens_.begin());
  for (std::size_t i = 0; i * kernels::kPageKeys < tokens.size(); ++i)
    pages_[i] = pool_.id_of(sequence.pages[i]);
  header_->end = tokens.size();
}

void StretchLog::end() {
  header_->end = 0;
  pool_.close(suspended_);
}

void StretchLog::suspend(Sequence& sequence) {
  assert(is_live() && !is_suspended());
  suspended_ = std::exchange(sequence, {.salt = sequence.salt});
  suspended_at_ = Clock::now();
}

bool StretchLog::serves(const base::Digest& salt, Tokens tokens, std::size_t most_reused) const {
  const std::size_t end = end_position();
  return is_suspended() && salt == suspended_.salt && most_reused >= suspended_.committed &&
         tokens.size() >= end && std::ranges::equal(tokens.first(end), tokens_.first(end));
}

void StretchLog::resume(Sequence& sequence) {
  assert(!sequence.is_open() && is_suspended());
  sequence = std::exchange(suspended_, {});
  awaited_until_ = {};
}

void StretchLog::end_if_forgotten() {
  if (is_suspended() && Clock::now() > suspended_at_ + kMostSuspended) end();
}

// The last leg gives the logits, and a request that has had some wants only the rest.
std::optional<StretchLog::Layout> StretchLog::work_for(Rows rows, std::size_t last_leg) const {
  if (!header_->has_work) return std::nullopt;
  const auto serves = [is_last = cursor().leg == last_leg](bool wants, bool wanted) {
    return wants == wanted || (wanted && is_last);
  };
  if (!std::ranges::equal(rows, wants_logits_.first(rows.size()), serves,
                          &kernels::ops::StepRow::wants_logits))
    return std::nullopt;
  return header_->layout;
}

void StretchLog::forget_work() { header_->has_work = false; }

void StretchLog::begin_work(Rows rows, const Layout& layout) {
  assert(!header_->has_work && rows.size() == end_position() - header_->first);
  std::ranges::transform(rows, wants_logits_.begin(), &kernels::ops::StepRow::wants_logits);
  header_->layout = layout;
  move_to({});
  header_->has_work = true;
}

StretchLog::Cursor StretchLog::cursor() const { return header_->cursor; }
void StretchLog::move_to(Cursor cursor) { header_->cursor = cursor; }

std::byte* StretchLog::state_after(std::size_t chunk) const {
  return states_.empty() ? nullptr : states_.data() + chunk % 2 * pool_.state_bytes();
}

}  // namespace larder::compute
