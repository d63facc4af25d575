// Conversations on disk, a file for each full page and each state between two, so that those with a
// prefix in common share it. Saving is done by a thread that holds no page. A request waits for it
// only to evict a page that is not saved yet. The engine owns it, and the page pool's thread makes
// every call.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "services/compute/sequences/page_folder.h"
#include "services/compute/sequences/page_pool.h"
#include "services/compute/sequences/token_folder.h"

namespace larder::compute {

class Archive {
 public:
  // Past this many waiting to be saved, the oldest is left until its pages are evicted.
  static constexpr std::size_t kMaxWaiting = 64;
  static constexpr std::chrono::seconds kUsualPatience{10};

  // Files of the `inherited` identity are read too. A conversation that goes on is saved anew.
  // Evictions wait for at most `patience` in a row, and half of the time. Then pages are lost.
  Archive(PagePool& pool, const std::filesystem::path& state_dir, std::uint64_t max_bytes,
          std::optional<std::uint64_t> inherited = {},
          std::chrono::milliseconds patience = kUsualPatience);
  ~Archive() { pool_.before_eviction({}); }

  // Deletes the pages that were saved or used since that Unix time. No archive may be saving.
  static void forget_since(const std::filesystem::path& state_dir, std::int64_t time_s);

  void save(Conversation conversation);

  // The request that computes a conversation whose pages are of another release, the latest first.
  // Each is given once, unless it is put back.
  std::optional<wire::Generate> take_outdated();
  void put_back_outdated() { outdated_.value().push_back(last_outdated_); }

  // Returns once all that was given has been saved.
  void flush();

  // No copy that ends after this is saved, so the pages may pass to another process.
  void abandon() { saver_.request_stop(); }

  // The pages of `tokens`, from the first, as far as restoring could extend the open sequence.
  std::vector<PageName> find(const Sequence& sequence, Tokens tokens) const;

  // Whether the last full page of `tokens` is saved.
  bool holds(const base::Digest& salt, Tokens tokens) const;

  // Extends the open sequence with those pages, for about `time`. Returns whether there may be
  // more. Where the model carries a state, the sequence must then be opened anew, since only the
  // last page comes with one.
  bool restore(Sequence& sequence, Tokens tokens, std::span<const PageName> names,
               std::chrono::milliseconds time);

 private:
  using Clock = std::chrono::steady_clock;
  using Job = std::shared_ptr<const Conversation>;

  TokenFolder::Identity token_identity() const {
    return {pool_.settings_identity(), pool_.identity()};
  }
  TokenFolder list_tokens() const;
  std::vector<PageName> names_of(const base::Digest& salt, Tokens tokens) const;
  std::optional<PageName> saved_as(const PageName& name) const;
  bool is_saved(const PageName& name) const { return saved_as(name).has_value(); }
  bool read(const PageName& name, store::StateKind kind, std::span<std::byte> into) const;
  void save_last_page(Conversation conversation);
  void keep_saving(const std::stop_token& stop);
  void write_tokens(TokenFolder& folder, const Conversation& conversation) const;
  bool write(PageFolder& folder, const Conversation& conversation, bool is_urgent,
             const std::stop_token& stop);
  void settle(const LooseView& page);

  PagePool& pool_;
  std::filesystem::path path_;
  base::Digest owner_;  // the salt that counts as none in this folder
  std::uint64_t max_bytes_;
  std::optional<std::uint64_t> inherited_;
  std::vector<std::byte> incoming_;
  Clock::duration patience_;
  Clock::duration patience_left_;
  Clock::time_point last_wait_;
  std::optional<std::vector<std::filesystem::path>> outdated_;  // listed at the first need
  std::filesystem::path last_outdated_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Job> waiting_;
  Job urgent_;  // the one that is being evicted; all its pages are settled before this is null
  std::atomic<bool> interrupted_ = false;  // by an urgent one
  bool writing_ = false;
  bool stalled_ = false;  // no page has been settled since an eviction gave up waiting
  std::jthread saver_;
};

}  // namespace larder::compute
