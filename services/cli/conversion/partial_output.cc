#include "services/cli/conversion/partial_output.h"

#include <fcntl.h>
#include <unistd.h>

#include "shared/base/error.h"
#include "shared/base/units.h"
#include "shared/store/state_file.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kSaveEvery{2};
// Bounds the page cache, which a cgroup counts.
constexpr std::uint64_t kMostUnsavedBytes = 64 * base::kMiB;

base::FileLock take_lock(const fs::path& path, const fs::path& partial) {
  PartialOutput::check_name(path);
  // So that it has the permissions of any new file, and not a lock's.
  if (!base::Descriptor(::open(partial.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)))
    base::fail_errno("cannot write {}", partial.string());
  std::optional<base::FileLock> lock = base::FileLock::try_take(partial);
  if (!lock) base::fail("another process is writing {}", partial.string());
  return std::move(*lock);
}

}  // namespace

void PartialOutput::check_name(const fs::path& path) {
  if (fs::exists(fs::symlink_status(path)))
    base::fail("{} exists; remove it, or name another file", path.string());
  if (::access(fs::absolute(path).parent_path().c_str(), W_OK) != 0)
    base::fail_errno("cannot write {}", path.string());
}

PartialOutput::PartialOutput(fs::path path, std::uint64_t job, std::uint64_t total_bytes)
    : path_(std::move(path)),
      partial_(path_.string() + ".partial"),
      note_(path_.string() + ".progress"),
      job_(job),
      lock_(take_lock(path_, partial_)),
      file_(::open(partial_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC)) {
  if (!store::read_state_file(note_, store::StateKind::kConversion, job_,
                              std::as_writable_bytes(std::span(&size_, 1))) ||
      size_ > fs::file_size(partial_)) {
    size_ = 0;
  }
  const std::uint64_t room = fs::space(partial_).available + fs::file_size(partial_);
  if (room < total_bytes) {
    if (fs::is_empty(partial_)) fs::remove(partial_);
    base::fail("{} needs {}, and there is room for {}", path_.string(),
               base::format_bytes(total_bytes), base::format_bytes(room));
  }
  if (!file_ || ::ftruncate(file_.get(), size_) != 0)
    base::fail_errno("cannot write {}", partial_.string());
  save_progress();
}

void PartialOutput::append(std::string_view bytes) {
  const std::uint64_t end = size_ + bytes.size();
  for (ssize_t done = 0; !bytes.empty(); bytes.remove_prefix(done)) {
    done = ::write(file_.get(), bytes.data(), bytes.size());
    if (done < 0) base::fail_errno("cannot write {}", partial_.string());
  }
  size_ = end;
  if (Clock::now() >= next_save_ || size_ - saved_ >= kMostUnsavedBytes) save_progress();
}

void PartialOutput::save_progress() {
  if (::fdatasync(file_.get()) != 0) base::fail_errno("cannot write {}", partial_.string());
  ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_DONTNEED);
  store::write_state_file(note_, store::StateKind::kConversion, job_,
                          std::as_bytes(std::span(&size_, 1)));
  saved_ = size_;
  next_save_ = Clock::now() + kSaveEvery;
}

void PartialOutput::finish() {
  save_progress();
  fs::rename(partial_, path_);
  fs::remove(note_);
}

}  // namespace larder::cli
