#include "services/cli/hub/download.h"

#include <algorithm>
#include <deque>
#include <list>
#include <set>
#include <utility>

#include "services/cli/hub/partial_blob.h"
#include "services/cli/hub/range_request.h"
#include "services/cli/terminal/output.h"
#include "shared/base/read_file.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;
using Clock = RemoteRepo::Clock;

constexpr std::chrono::milliseconds kLockRetry(100);
constexpr std::chrono::milliseconds kMostWorkBetweenRuns(50);
constexpr std::size_t kMostOpenBlobs = 2 * kMostRequestsAtOnce;

// One blob, from the taking of its lock to its final name.
class BlobDownload {
 public:
  BlobDownload(RemoteRepo& remote, const RepoCache& cache, const WantedFile& wanted,
               base::FileLock lock)
      : remote_(remote),
        blobs_(cache.blobs()),
        file_(wanted.file),
        blob_(remote.listing().at(file_)),
        lock_(std::move(lock)),
        partial_(blobs_, blob_) {
    if (!wanted.copy.empty() && partial_.bytes() == 0)
      partial_.write(0, base::read_file(wanted.copy));
    may_retry_ = partial_.bytes() > 0;  // what was there before may be the damaged part
    plan();
  }

  std::uint64_t bytes() const { return partial_.bytes(); }
  std::uint64_t hashed_bytes() const { return partial_.hashed_bytes(); }
  std::uint64_t total_bytes() const { return blob_.bytes; }
  std::size_t requests() const { return running_.size(); }

  // Returns false if every gap has been asked for.
  bool ask_for_next_gap() {
    if (gaps_.empty()) return false;
    running_.emplace_back(
        remote_, Range{file_, gaps_.front().begin, gaps_.front().end, !has_ranges_},
        [this](std::uint64_t offset, std::string_view data) { partial_.write(offset, data); });
    gaps_.pop_front();
    return true;
  }

  // Returns whether it did something, and so may have more to do without waiting.
  bool step() {
    try {
      const bool ended = running_.remove_if([](RangeRequest& each) { return each.step(); }) > 0;
      // Joining and hashing come first, so that a fast network does not leave them behind.
      const Clock::time_point deadline = Clock::now() + kMostWorkBetweenRuns;
      while (partial_.advance()) {
        if (Clock::now() >= deadline) return true;
      }
      return ended;
    } catch (const NoRanges&) {
      running_.clear();
      has_ranges_ = false;
      plan();
      return true;
    }
  }

  // Returns whether the blob now has its final name.
  bool try_finish() {
    if (!running_.empty() || !partial_.is_whole()) return false;
    if (partial_.finish()) return true;
    if (!std::exchange(may_retry_, false)) {
      PartialBlob::remove_files(blobs_, blob_);
      base::fail("{} does not have the hash that the hub lists ({}); it was discarded",
                 remote_.request_for(file_).url, blob_.hash);
    }
    plan();
    return false;
  }

 private:
  void plan() {
    const PartialBlob::Gap rest{partial_.joined_bytes(), blob_.bytes};
    const auto gaps = has_ranges_ ? partial_.gaps() : std::vector{rest};
    gaps_.assign(gaps.begin(), gaps.end());
  }

  RemoteRepo& remote_;
  fs::path blobs_;
  std::string file_;
  Blob blob_;
  base::FileLock lock_;
  PartialBlob partial_;
  std::deque<PartialBlob::Gap> gaps_;
  std::list<RangeRequest> running_;
  bool has_ranges_ = true;
  bool may_retry_ = false;
};

void require_space(fs::path folder, std::uint64_t bytes) {
  while (!fs::exists(folder)) folder = folder.parent_path();
  const std::uint64_t available = fs::space(folder).available;
  if (bytes > available) {
    base::fail("the download needs {} but {} has {} free; HF_HOME can name another disk",
               base::format_bytes(bytes), folder.string(), base::format_bytes(available));
  }
}

class Download {
 public:
  Download(RemoteRepo& remote, const RepoCache& cache, std::span<const WantedFile> files)
      : remote_(remote), cache_(cache) {
    std::set<std::string> hashes;  // two files may have the same contents
    for (const WantedFile& wanted : files) {
      const Blob& blob = remote.listing().at(wanted.file);
      if (!hashes.insert(blob.hash).second) continue;
      if (cache.has(blob)) {
        PartialBlob::remove_files(cache.blobs(), blob);  // another program may have finished it
        settled_bytes_ += blob.bytes;
      } else {
        queue_.push_back({wanted, blob, PartialBlob::bytes_on_disk(cache.blobs(), blob)});
      }
      total_bytes_ += blob.bytes;
    }
  }

  void run() {
    const std::uint64_t missing = total_bytes_ - done_bytes();
    if (!queue_.empty()) require_space(cache_.blobs(), missing);
    // First, since it says whose the blobs of an unfinished download are.
    cache_.save_listing(remote_.commit(), remote_.listing());
    if (queue_.empty()) return;
    print_note(fmt::format("Downloading {} ({}{})", remote_.name(),
                           missing < total_bytes_ ? base::format_bytes(missing) + " of " : "",
                           base::format_bytes(total_bytes_)));
    fs::create_directories(cache_.blobs());
    while (!queue_.empty() || !open_.empty()) {
      start_requests();
      bool busy = false;
      for (BlobDownload& blob : open_) busy |= blob.step();
      open_.remove_if([&](BlobDownload& blob) {
        if (!blob.try_finish()) return false;
        settled_bytes_ += blob.total_bytes();
        busy = true;
        return true;
      });
      show_progress();
      remote_.run(!busy, &progress_);
    }
  }

 private:
  struct Queued {
    WantedFile wanted;
    Blob blob;
    std::uint64_t bytes_on_disk = 0;
    Clock::time_point next_try;
  };

  std::uint64_t done_bytes() const {
    std::uint64_t bytes = settled_bytes_;
    for (const Queued& queued : queue_) bytes += queued.bytes_on_disk;
    for (const BlobDownload& blob : open_) bytes += blob.bytes();
    return bytes;
  }

  // What an earlier run left may still be being hashed when the rest has arrived.
  void show_progress() {
    const std::uint64_t done = done_bytes();
    if (done < total_bytes_ || !queue_.empty()) return progress_.show(done, total_bytes_);
    std::uint64_t hashed = settled_bytes_;
    for (const BlobDownload& blob : open_) hashed += blob.hashed_bytes();
    if (!checking_) checking_.emplace("checking", Progress::Unit::kBytes);
    checking_->show(hashed, total_bytes_);
  }

  // Earlier files first, so that few are unfinished at any time.
  void start_requests() {
    std::size_t requests = 0;
    for (const BlobDownload& blob : open_) requests += blob.requests();
    for (BlobDownload& blob : open_) {
      while (requests < kMostRequestsAtOnce && blob.ask_for_next_gap()) ++requests;
    }
    for (auto queued = queue_.begin(); queued != queue_.end() && requests < kMostRequestsAtOnce &&
                                       open_.size() < kMostOpenBlobs;) {
      queued = try_open(*queued) ? queue_.erase(queued) : std::next(queued);
      while (requests < kMostRequestsAtOnce && !open_.empty() && open_.back().ask_for_next_gap())
        ++requests;
    }
  }

  // It never waits for a lock while it holds others, so two downloads cannot deadlock.
  bool try_open(Queued& queued) {
    if (Clock::now() < queued.next_try) return false;
    std::optional<base::FileLock> lock = cache_.try_lock_blob(queued.blob.hash);
    if (!lock) {
      if (!std::exchange(told_of_waiting_, true)) {
        progress_.erase();
        print_note(fmt::format("Waiting for another download of {}", remote_.name()));
      }
      queued.next_try = Clock::now() + kLockRetry;
      queued.bytes_on_disk = PartialBlob::bytes_on_disk(cache_.blobs(), queued.blob);
      return false;
    }
    if (cache_.has(queued.blob)) {
      settled_bytes_ += queued.blob.bytes;
    } else {
      open_.emplace_back(remote_, cache_, queued.wanted, std::move(*lock));
    }
    return true;
  }

  RemoteRepo& remote_;
  const RepoCache& cache_;
  std::list<Queued> queue_;
  std::list<BlobDownload> open_;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t settled_bytes_ = 0;  // of the blobs that have their final names
  bool told_of_waiting_ = false;
  Progress progress_{"downloading", Progress::Unit::kBytes};
  std::optional<Progress> checking_;
};

}  // namespace

void download(RemoteRepo& remote, const RepoCache& cache, std::span<const WantedFile> files) {
  Download(remote, cache, files).run();
}

}  // namespace larder::cli
