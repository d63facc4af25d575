// Conversations on disk, a file for each full page and each state between two, so that those with a
// prefix in common share it. Saving is done by a thread that holds no page and that no request
// waits for: a page that is evicted before its turn is not saved. The engine owns it, and the page
// pool's thread makes every call.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "services/compute/sequences/page_folder.h"
#include "services/compute/sequences/page_pool.h"

namespace larder::compute {

class Archive {
 public:
  // Past this many waiting to be saved, the oldest is dropped.
  static constexpr std::size_t kMaxWaiting = 64;

  // Files of the `inherited` identity are read too. A conversation that goes on is saved anew.
  Archive(PagePool& pool, const std::filesystem::path& state_dir, std::uint64_t max_bytes,
          std::optional<std::uint64_t> inherited = {});

  void save(Conversation conversation);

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
  std::vector<PageName> names_of(const base::Digest& salt, Tokens tokens) const;
  std::optional<PageName> saved_as(const PageName& name) const;
  bool is_saved(const PageName& name) const { return saved_as(name).has_value(); }
  bool read(const PageName& name, store::StateKind kind, std::span<std::byte> into) const;
  void keep_saving(const std::stop_token& stop);
  void write(PageFolder& folder, const Conversation& conversation, const std::stop_token& stop);

  PagePool& pool_;
  std::filesystem::path path_;
  base::Digest owner_;  // the salt that counts as none in this folder
  std::uint64_t max_bytes_;
  std::optional<std::uint64_t> inherited_;
  std::vector<std::byte> incoming_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Conversation> waiting_;
  bool writing_ = false;
  std::jthread saver_;
};

}  // namespace larder::compute
