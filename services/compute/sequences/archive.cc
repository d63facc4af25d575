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

Archive::Archive(PagePool& pool, const std::filesystem::path& state_dir, std::uint64_t max_bytes,
                 std::optional<std::uint64_t> inherited)
    : pool_(pool),
      path_(state_dir / "conversations"),
      owner_(read_folder_owner(state_dir)),
      max_bytes_(max_bytes),
      inherited_(inherited),
      incoming_(pool.page_bytes()),
      saver_([this](const std::stop_token& stop) { keep_saving(stop); }) {}

void Archive::save(Conversation conversation) {
  if (conversation.pages.empty()) return;
  const std::scoped_lock lock(mutex_);
  if (waiting_.size() == kMaxWaiting) waiting_.pop_front();
  waiting_.push_back(std::move(conversation));
  changed_.notify_all();
}

void Archive::flush() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return waiting_.empty() && !writing_; });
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
  const auto end = std::chrono::steady_clock::now() + time;
  for (std::size_t i = first; i < count; ++i) {
    if (i > first && std::chrono::steady_clock::now() > end) return true;
    if (!read(names[i], store::StateKind::kPage, incoming_)) return false;
    std::ranges::copy(incoming_, sequence.pages[i]);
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
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !waiting_.empty(); }) &&
         !stop.stop_requested()) {
    const Conversation conversation = std::move(waiting_.front());
    waiting_.pop_front();
    writing_ = true;
    lock.unlock();
    try {
      store::create_state_folder(path_);
      if (!folder)
        folder.emplace(path_, std::array{pool_.identity(), inherited_.value_or(pool_.identity())},
                       max_bytes_);
      write(*folder, conversation, stop);
    } catch (const std::exception& error) {
      base::log_warning("a conversation was not saved: {}", error.what());
    }
    lock.lock();
    writing_ = false;
    changed_.notify_all();
  }
}

// Each page counts as a little older than the one before it, since it is of no use without that.
void Archive::write(PageFolder& folder, const Conversation& conversation,
                    const std::stop_token& stop) {
  const std::vector<PageName> names = names_of(conversation.salt, conversation.tokens);
  const std::int64_t now_ns =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  struct File {
    PageName name;
    store::StateKind kind;
    LooseView view;
    std::size_t bytes;
    std::int64_t time_ns;
  };
  std::vector<File> missing;
  const auto note = [&](const File& file) {
    if (!folder.touch(file.name, file.time_ns)) missing.push_back(file);
  };
  auto snapshot = conversation.snapshots.begin();
  for (std::int64_t i = 0; i < std::ssize(names); ++i) {
    note(
        {names[i], store::StateKind::kPage, conversation.pages[i], pool_.page_bytes(), now_ns - i});
    const auto is_here = [&](const auto& one) { return std::cmp_equal(one.pages, i + 1); };
    if (snapshot == conversation.snapshots.end() || !is_here(*snapshot)) continue;
    note({names[i].snapshot(), store::StateKind::kSnapshot, snapshot->view, pool_.state_bytes(),
          now_ns - i});
    snapshot = std::find_if_not(snapshot, conversation.snapshots.end(), is_here);
  }
  std::vector<std::byte> copy;
  for (const File& file : missing) {
    copy.resize(file.bytes);
    const bool saves = file.view.copy_to(copy) && !stop.stop_requested() &&
                       folder.make_room(file.bytes, file.time_ns);
    if (saves) folder.write(file.name, file.kind, copy, file.time_ns);
    if (!saves && file.kind == store::StateKind::kPage) return;
  }
}

}  // namespace larder::compute
