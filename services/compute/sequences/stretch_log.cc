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

base::Digest digest_of(Tokens tokens) {
  return base::digest({}, {reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()});
}

}  // namespace

// `prompts` commits the stretch, and `has_work` what follows it here.
struct StretchLog::Header {
  std::atomic<std::uint32_t> prompts;
  std::uint64_t sizes;  // a hash of those by which the lists lie

  std::atomic<bool> has_work;
  Layout layout;
  std::atomic<Cursor> cursor;
};

struct StretchLog::Prompt {
  std::uint32_t first, end;  // positions
  wire::TokenId last_token;  // most others differ in it, which spares hashing them
  base::Digest tokens, salt;
  std::optional<StateId> state;
  std::uint32_t planned_count;
  std::array<Sequence::PlannedState, 8> planned;
};

StretchLog::StretchLog(PagePool& pool, const store::ComputeGrant& grant)
    : pool_(pool), suspended_(grant.stretch > 0 ? grant.parallel : 0) {
  static_assert(std::atomic<Cursor>::is_always_lock_free);
  static_assert(sizeof(Prompt) <= store::StretchSpace::kPromptBytes);
  kernels::ops::Carver carver(pool.stretch_memory());
  const store::StretchSpace space(grant, pool.state_bytes(), carver);
  assert(sizeof(Header) <= space.header.size());
  header_ = reinterpret_cast<Header*>(space.header.data());
  prompts_ = reinterpret_cast<Prompt*>(space.prompts.data());
  pages_ = space.pages;
  wants_logits_ = space.wants_logits;
  states_ = space.states;
  parking_ = space.parking;

  base::Hash sizes;
  sizes.add(grant.context).add(grant.parallel).add(grant.prefill_chunk);
  sizes.add(grant.stretch).add(grant.parking_bytes);
  if (header_->sizes != sizes.value()) header_->prompts = 0;
  header_->sizes = sizes.value();
  for (std::size_t i = 0; i < prompts(); ++i) {
    const Prompt& prompt = prompts_[i];
    suspended_[i] = {.committed = prompt.first, .state = prompt.state, .salt = prompt.salt};
    suspended_[i].planned.assign(prompt.planned.begin(),
                                 prompt.planned.begin() + prompt.planned_count);
    pool.reclaim(suspended_[i], pages_of(i));
  }
  suspended_at_ = Clock::now();
  awaited_until_ = Clock::time_point::max();
}

std::span<store::PageId> StretchLog::pages_of(std::size_t prompt) const {
  return pages_.subspan(prompt * (pages_.size() / suspended_.size()),
                        base::divide_up(prompts_[prompt].end, kernels::kPageKeys));
}

bool StretchLog::is_suspended() const {
  return std::ranges::any_of(std::span(suspended_).first(prompts()), &Sequence::is_open);
}

std::size_t StretchLog::prompts() const { return header_->prompts; }

std::size_t StretchLog::rows_of(std::size_t prompt) const {
  return prompts_[prompt].end - prompts_[prompt].first;
}

std::size_t StretchLog::rows() const {
  std::size_t sum = 0;
  for (std::size_t i = 0; i < prompts(); ++i) sum += rows_of(i);
  return sum;
}

void StretchLog::begin(std::span<const Part> parts) {
  assert(!is_live() && parts.size() <= suspended_.size());
  forget_work();
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Sequence& sequence = *parts[i].sequence;
    const Tokens tokens = parts[i].tokens;
    Prompt& prompt = prompts_[i];
    assert(sequence.planned.size() <= prompt.planned.size());
    prompt = {.first = static_cast<std::uint32_t>(sequence.committed),
              .end = static_cast<std::uint32_t>(tokens.size()),
              .last_token = tokens.back(),
              .tokens = digest_of(tokens),
              .salt = sequence.salt,
              .state = sequence.state,
              .planned_count = static_cast<std::uint32_t>(sequence.planned.size())};
    std::ranges::copy(sequence.planned, prompt.planned.begin());
    for (std::size_t page = 0; store::PageId & id : pages_of(i))
      id = pool_.id_of(sequence.pages[page++]);
  }
  header_->prompts = parts.size();
  assert(rows() <= wants_logits_.size());
}

void StretchLog::end() {
  const std::size_t count = header_->prompts.exchange(0);
  for (Sequence& sequence : std::span(suspended_).first(count)) pool_.close(sequence);
}

void StretchLog::suspend(Sequence& sequence) {
  assert(prompts() == 1 && !is_suspended());
  suspended_.front() = std::exchange(sequence, {.salt = sequence.salt});
  suspended_at_ = Clock::now();
  awaited_until_ = {};
}

std::optional<std::size_t> StretchLog::find(const base::Digest& salt, Tokens tokens,
                                            std::size_t most_reused) const {
  std::optional<std::size_t> found;
  for (std::size_t i = 0; i < prompts(); ++i) {
    const Prompt& prompt = prompts_[i];
    if (found && prompts_[*found].end >= prompt.end) continue;
    if (suspended_[i].is_open() && salt == prompt.salt && most_reused >= prompt.first &&
        tokens.size() >= prompt.end && tokens[prompt.end - 1] == prompt.last_token &&
        digest_of(tokens.first(prompt.end)) == prompt.tokens)
      found = i;
  }
  return found;
}

void StretchLog::resume(std::size_t prompt, Sequence& sequence) {
  assert(!sequence.is_open() && suspended_[prompt].is_open());
  sequence = std::exchange(suspended_[prompt], {});
}

void StretchLog::note_arrival() {
  awaited_until_ = std::min(awaited_until_, Clock::now() + kMostAwaited);
}

bool StretchLog::is_forgotten() const {
  return is_suspended() &&
         (Clock::now() > suspended_at_ + kMostSuspended || (prompts() > 1 && !is_awaited()));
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
  assert(!header_->has_work && rows.size() == this->rows());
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
