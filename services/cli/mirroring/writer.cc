#include "services/cli/mirroring/writer.h"

#include <fcntl.h>

#include <algorithm>

#include "services/cli/terminal/progress.h"
#include "services/cli/terminal/stop_signals.h"
#include "shared/base/error.h"
#include "shared/base/file_lock.h"
#include "shared/base/write_file.h"
#include "shared/checkpoint/input_file.h"
#include "shared/mirror/copies.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;
using mirror::Extent;

constexpr std::uint64_t kPieceBytes = 4 * base::kMiB;
constexpr std::uint64_t kCommitBytes = 512 * base::kMiB;  // the most that a kill can lose

class Writer {
 public:
  // What was lost or damaged since the last run counts as missing.
  Writer(const fs::path& folder, const families::Model& model)
      : folder_(folder), model_(model), held_(model.plan.files.size()) {
    const std::optional<mirror::Index> index =
        mirror::read_index(folder, model, mirror::Whose::kThisOnes);
    had_index_ = index.has_value();
    if (index) held_ = *index;
    for (std::uint32_t file = 0; file < held_.size(); ++file) {
      if (held_[file].bytes() == 0) continue;
      try {
        mirror::compare_samples({file, checkpoint::InputFile(part(file)).file(), held_[file]},
                                model.plan.files[file], model);
      } catch (const base::Error&) {
        held_[file] = {};
      }
    }
  }

  void free_all_but(const mirror::Index& wanted) {
    for (std::size_t file = 0; file < held_.size(); ++file)
      held_[file] = held_[file].within(wanted[file]);
    if (had_index_) mirror::write_index(folder_, model_, held_);
    for (std::size_t file = 0; file < held_.size(); ++file) {
      held_[file].bytes() == 0 ? static_cast<void>(fs::remove(part(file))) : punch_holes(file);
    }
  }

  std::uint64_t copy(const mirror::Index& wanted) {
    for (std::size_t file = 0; file < held_.size(); ++file)
      total_ += wanted[file].without(held_[file]).bytes();
    if (const std::uint64_t free = fs::space(folder_).available; total_ > free) {
      base::fail("{} more are needed, and {} has {} free; lower --size", base::format_bytes(total_),
                 folder_.string(), base::format_bytes(free));
    }
    for (std::size_t file = 0; file < held_.size(); ++file) {
      const mirror::Extents missing = wanted[file].without(held_[file]);
      if (missing.bytes() > 0) copy_file(file, missing);
    }
    return total_;
  }

 private:
  fs::path part(std::size_t file) const { return mirror::part_path(folder_, model_, file); }

  base::Descriptor open_part(std::size_t file) const {
    base::Descriptor output(::open(part(file).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    const std::uint64_t bytes = model_.plan.files[file].bytes;
    if (!output || (fs::file_size(part(file)) != bytes && ::ftruncate(output.get(), bytes) != 0))
      base::fail_errno("cannot write {}", part(file).string());
    return output;
  }

  // Only where there is data, since a change of time makes a running loader drop the mirror.
  void punch_holes(std::size_t file) const {
    const base::Descriptor output = open_part(file);
    mirror::Extents all;
    all.add({0, model_.plan.files[file].bytes});
    for (const Extent& gap : all.without(held_[file]).list()) {
      const off_t data = ::lseek(output.get(), gap.begin, SEEK_DATA);
      if (data >= 0 && std::cmp_less(data, gap.end) &&
          ::fallocate(output.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, gap.begin,
                      gap.bytes()) != 0)
        base::fail_errno("cannot make holes in {}", part(file).string());
    }
  }

  void commit(const base::Descriptor& output, std::size_t file) {
    if (::fdatasync(output.get()) != 0) base::fail_errno("cannot write {}", part(file).string());
    ::posix_fadvise(output.get(), 0, 0, POSIX_FADV_DONTNEED);
    mirror::write_index(folder_, model_, held_);
    committed_ = done_;
  }

  void copy_file(std::size_t file, const mirror::Extents& missing) {
    const checkpoint::InputFile input(model_.plan.files[file]);
    if (input.file() != model_.plan.files[file]) input.fail("it has changed since it was opened");
    const base::Descriptor output = open_part(file);
    try {
      for (const Extent& extent : missing.list()) {
        for (std::uint64_t at = extent.begin; at < extent.end; at += kPieceBytes) {
          const Extent piece{at, std::min(at + kPieceBytes, extent.end)};
          base::write_at(output, part(file), at, input.read(at, piece.bytes()));
          held_[file].add(piece);
          progress_.show(done_ += piece.bytes(), total_);
          if (done_ >= committed_ + kCommitBytes) commit(output, file);
          check_stop_signals();
        }
      }
    } catch (const std::exception&) {
      commit(output, file);
      throw;
    }
    commit(output, file);
  }

  const fs::path& folder_;
  const families::Model& model_;
  mirror::Index held_;
  bool had_index_ = false;
  Progress progress_{"copying", Progress::Unit::kBytes};
  std::uint64_t total_ = 0, done_ = 0, committed_ = 0;
};

}  // namespace

std::uint64_t update_mirror(const fs::path& folder, const families::Model& model,
                            const mirror::Index& wanted) {
  fs::create_directories(folder);
  for (const checkpoint::File& file : model.plan.files) {
    if (checkpoint::is_present(folder / file.path.filename()))
      base::fail("{} has {} already; give a partial mirror a folder of its own", folder.string(),
                 file.path.filename().string());
  }
  const auto lock = base::FileLock::try_take(folder / "mirror.lock");
  if (!lock) base::fail("another `larder mirror` is writing to {}", folder.string());
  Writer writer(folder, model);
  writer.free_all_but(wanted);
  return writer.copy(wanted);
}

}  // namespace larder::cli
