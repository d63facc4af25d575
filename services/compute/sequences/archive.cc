#include "services/compute/sequences/archive.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>

#include "services/compute/sequences/folder_owner.h"
#include "shared/base/log.h"
#include "shared/store/state_file.h"

namespace larder::compute {

using kernels::kPageKeys;

namespace {

constexpr const char* kConversationFolder = "conversations";

// The tokens' part of the size, in whole blocks. A page takes far more than its tokens.
std::uint64_t token_bytes(std::uint64_t max_bytes) { return max_bytes / base::kMiB * 4096; }

}  // namespace

Archive::Archive(PagePool& pool, const std::filesystem::path& state_dir, std::uint64_t max_bytes,
                 std::optional<std::uint64_t> inherited, std::chrono::milliseconds patience)
    : pool_(pool),
      path_(state_dir / kConversationFolder),
      owner_(read_folder_owner(state_dir)),
      max_bytes_(max_bytes),
      inherited_(inherited),
      incoming_(pool.page_bytes()),
      patience_(patience),
      patience_left_(patience),
      last_wait_(Clock::now()),
      saver_([this](const std::stop_token& stop) { keep_saving(stop); }) {
  pool.before_eviction([this](Conversation path) { save_last_page(std::move(path)); });
}

void Archive::forget_since(const std::filesystem::path& state_dir, std::int64_t time_s) {
  PageFolder::forget_since(state_dir / kConversationFolder, time_s);
}

TokenFolder Archive::list_tokens() const {
  return {path_ / PageFolder::kTokenFolder, token_identity(), token_bytes(max_bytes_)};
}

std::optional<wire::Generate> Archive::take_outdated() {
  if (!outdated_) outdated_ = list_tokens().find_outdated();
  while (!outdated_->empty()) {
    last_outdated_ = std::move(outdated_->back());
    outdated_->pop_back();
    if (auto request = TokenFolder::read(last_outdated_, token_identity())) return request;
  }
  return std::nullopt;
}

// Only the pages before the first span can be computed again from tokens.
void Archive::write_tokens(TokenFolder& folder, const Conversation& conversation) const {
  const std::vector<wire::TokenId>& all = conversation.tokens;
  const std::size_t text = std::ranges::find_if(all, [](auto id) { return id < 0; }) - all.begin();
  if (text < kPageKeys) return;
  wire::Generate request = conversation.origin.value();
  request.tokens.assign(all.begin(), all.begin() + text / kPageKeys * kPageKeys);
  folder.write(names_of(conversation.salt, request.tokens), request);
}

void Archive::save(Conversation conversation) {
  if (conversation.pages.empty()) return;
  const std::scoped_lock lock(mutex_);
  if (waiting_.size() >= kMaxWaiting) waiting_.pop_front();
  waiting_.push_back(std::make_shared<Conversation>(std::move(conversation)));
  changed_.notify_all();
}

// The pages before it are the next to be evicted, so they follow in the background.
void Archive::save_last_page(Conversation conversation) {
  const std::size_t index = conversation.pages.size() - 1;
  const LooseView page = conversation.pages[index];
  std::unique_lock lock(mutex_);
  if (stalled_ || saver_.get_stop_token().stop_requested()) return;
  if (!urgent_ || index >= urgent_->pages.size() || urgent_->pages[index] != page) {
    urgent_ = std::make_shared<Conversation>(std::move(conversation));
    interrupted_ = true;
    changed_.notify_all();
  }
  const Clock::time_point start = Clock::now();
  patience_left_ = std::min(patience_, patience_left_ + (start - last_wait_));
  stalled_ = !changed_.wait_for(lock, patience_left_, [&] { return page.is_settled(); });
  last_wait_ = Clock::now();
  patience_left_ -= last_wait_ - start;
}

void Archive::flush() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !urgent_ && waiting_.empty() && !writing_; });
}

std::vector<PageName> Archive::names_of(const base::Digest& salt, Tokens tokens) const {
  std::vector<PageName> names;
  for (PageName name{pool_.identity(), salt == owner_ ? base::Digest{} : salt};
       tokens.size() >= kPageKeys; tokens = tokens.subspan(kPageKeys)) {
    names.push_back(name = name.then(tokens.first(kPageKeys)));
  }
  return names;
}

std::optional<PageName> Archive::saved_as(const PageName& name) const {
  for (const auto& identity : {std::optional(name.identity), inherited_}) {
    if (!identity) continue;
    const PageName saved{*identity, name.chain};
    if (::access((path_ / saved.file_name()).c_str(), F_OK) == 0) return saved;
  }
  return std::nullopt;
}

bool Archive::read(const PageName& name, store::StateKind kind, std::span<std::byte> into) const {
  const std::optional<PageName> saved = saved_as(name);
  if (!saved) return false;
  const std::filesystem::path file = path_ / saved->file_name();
  if (store::read_state_file(file, kind, saved->hash(), into)) return true;
  ::unlink(file.c_str());  // so that a good one is saved in its place
  return false;
}

bool Archive::holds(const base::Digest& salt, Tokens tokens) const {
  const std::vector<PageName> names = names_of(salt, tokens);
  return !names.empty() && is_saved(names.back());
}

std::vector<PageName> Archive::find(const Sequence& sequence, Tokens tokens) const {
  std::vector<PageName> names = names_of(sequence.salt, tokens);
  if (pool_.state_bytes() == 0) return names;
  std::size_t count = std::min<std::size_t>(sequence.committed / kPageKeys, names.size());
  for (std::size_t i = count; i < names.size() && is_saved(names[i]); ++i) {
    if (is_saved(names[i].snapshot())) count = i + 1;
  }
  names.resize(count);
  return names;
}

// A page is checked whole before it is put in place, where it changes no committed position.
bool Archive::restore(Sequence& sequence, Tokens tokens, std::span<const PageName> names,
                      std::chrono::milliseconds time) {
  const std::size_t first = sequence.committed / kPageKeys, count = names.size();
  const bool has_state = pool_.state_bytes() > 0;
  const auto end = Clock::now() + time;
  const std::span page = std::span(incoming_).first(pool_.used_page_bytes(sequence.salt));
  for (std::size_t i = first; i < count; ++i) {
    if (i > first && Clock::now() > end) return true;
    if (!read(names[i], store::StateKind::kPage, page)) return false;
    pool_.forget_copies(sequence.pages[i]);
    std::ranges::copy(page, sequence.pages[i]);
    pool_.drop_planned_states(sequence);
    if (has_state && i + 1 == count) {
      std::byte* state = pool_.plan_state(sequence, count * kPageKeys, false);
      if (!read(names[i].snapshot(), store::StateKind::kSnapshot, {state, pool_.state_bytes()}))
        return false;
    }
    pool_.commit(sequence, tokens.first((i + 1) * kPageKeys));
  }
  return false;
}

void Archive::keep_saving(const std::stop_token& stop) {
  std::optional<PageFolder> folder;  // listed at the first need, which is never during a swap
  std::optional<TokenFolder> tokens;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return urgent_ || !waiting_.empty(); }) &&
         !stop.stop_requested()) {
    const bool is_urgent = urgent_ != nullptr;
    const Job job = is_urgent ? urgent_ : waiting_.front();
    if (!is_urgent) waiting_.pop_front();
    interrupted_ = false;
    writing_ = true;
    lock.unlock();
    bool has_ended = true;
    try {
      store::create_state_folder(path_);
      if (!folder)
        folder.emplace(path_, std::array{pool_.identity(), inherited_.value_or(pool_.identity())},
                       max_bytes_ - token_bytes(max_bytes_));
      if (!tokens) tokens = list_tokens();
      if (job->origin) write_tokens(*tokens, *job);
      has_ended = write(*folder, *job, is_urgent, stop);
    } catch (const std::exception& error) {
      base::log_warning("a conversation was not saved: {}", error.what());
    }
    lock.lock();
    if (!has_ended) waiting_.push_front(job);
    if (urgent_ == job) {
      std::ranges::for_each(job->pages, &LooseView::settle);  // also those that have failed
      urgent_.reset();
    }
    writing_ = stalled_ = false;
    changed_.notify_all();
  }
  // The pages may be a successor's by now, which may need to compute them again.
  const std::deque<Job> left = std::exchange(waiting_, {});
  lock.unlock();
  try {
    for (const Job& job : left) {
      if (!job->origin) continue;
      if (!tokens) tokens = list_tokens();
      write_tokens(*tokens, *job);
    }
  } catch (const std::exception& error) {
    base::log_warning("a conversation was not saved: {}", error.what());
  }
}

void Archive::settle(const LooseView& page) {
  const std::scoped_lock lock(mutex_);
  page.settle();
  stalled_ = false;
  changed_.notify_all();
}

// Each page counts as a little older than the one before it, since it is of no use without that.
// An urgent conversation is written in the order of its eviction. False if it was interrupted.
bool Archive::write(PageFolder& folder, const Conversation& conversation, bool is_urgent,
                    const std::stop_token& stop) {
  const std::vector<PageName> names = names_of(conversation.salt, conversation.tokens);
  const std::int64_t now_ns =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  struct Gap {
    std::int64_t index;
    bool lacks_page;
    const LooseView* snapshot;  // if that is missing
  };
  std::vector<Gap> gaps;
  for (std::int64_t i = 0; i < std::ssize(names); ++i) {
    const auto snapshot = std::ranges::find(conversation.snapshots, static_cast<std::size_t>(i + 1),
                                            &Conversation::Snapshot::pages);
    Gap gap{i, !folder.touch(names[i], now_ns - i), nullptr};
    if (snapshot != conversation.snapshots.end() && !folder.touch(names[i].snapshot(), now_ns - i))
      gap.snapshot = &snapshot->view;
    gap.lacks_page || gap.snapshot != nullptr ? gaps.push_back(gap) : settle(conversation.pages[i]);
  }
  if (is_urgent) std::ranges::reverse(gaps);
  std::vector<std::byte> copy;
  const auto put = [&](const PageName& name, store::StateKind kind, const LooseView& view,
                       std::size_t bytes, std::int64_t time_ns) {
    if (!view.is_current() || !folder.make_room(bytes, time_ns)) return false;
    copy.resize(bytes);
    if (!view.copy_to(copy) || stop.stop_requested()) return false;
    folder.write(name, kind, copy, time_ns);
    return true;
  };
  for (const auto [i, lacks_page, snapshot] : gaps) {
    if (interrupted_ || stop.stop_requested()) return false;
    const LooseView& page = conversation.pages[i];
    const bool has_page = !lacks_page || put(names[i], store::StateKind::kPage, page,
                                             pool_.used_page_bytes(conversation.salt), now_ns - i);
    if (has_page && snapshot != nullptr)
      put(names[i].snapshot(), store::StateKind::kSnapshot, *snapshot, pool_.state_bytes(),
          now_ns - i);
    settle(page);
  }
  return true;
}

}  // namespace larder::compute
