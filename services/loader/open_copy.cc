#include "services/loader/open_copy.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>

#include "shared/base/error.h"
#include "shared/base/host.h"
#include "shared/checkpoint/input_file.h"
#include "shared/store/weight_segment.h"

namespace larder::loader {
namespace {

using store::kDiskBlockBytes;

// Small pieces cost more calls, and large ones would keep an expert's first matrices waiting for
// those that were asked for after them.
constexpr std::uint64_t kLeastPieceBytes = 128 * base::kKiB;
constexpr std::uint64_t kMostPieceBytes = base::kMiB;

// Zero, or why it failed.
int read_block(int descriptor, std::uint64_t offset) {
  alignas(kDiskBlockBytes) std::array<std::byte, kDiskBlockBytes> block{};
  return ::pread(descriptor, block.data(), block.size(), offset) < 0 ? errno : 0;
}

// As fstat(), but it asks no server, which might hang. Checksums find what it then misses.
bool stat_at_once(int descriptor, struct stat& status) {
  struct statx found{};
  if (::statx(descriptor, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &found) != 0)
    return false;
  status.st_dev = makedev(found.stx_dev_major, found.stx_dev_minor);
  status.st_ino = found.stx_ino;
  status.st_nlink = found.stx_nlink;
  status.st_size = static_cast<off_t>(found.stx_size);
  status.st_mtim = {found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec};
  status.st_ctim = {found.stx_ctime.tv_sec, found.stx_ctime.tv_nsec};
  return true;
}

}  // namespace

// Either F_SETFL clears O_NONBLOCK.
OpenCopy::OpenCopy(mirror::Copy copy, std::size_t on_drive, bool original, bool try_direct)
    : place(std::move(copy)), drive(on_drive), is_original(original) {
  auto own = checkpoint::open_file(place.file).held;
  const bool is_shared = own == place.file.held;  // so its flags are others' too
  place.file.held = std::move(own);
  // Read-ahead would fetch the neighbouring experts.
  ::posix_fadvise(descriptor(), 0, 0, POSIX_FADV_RANDOM);
  // A file system may take the flag, and then refuse reads that are not aligned to larger blocks.
  direct = try_direct && !is_shared && ::fcntl(descriptor(), F_SETFL, O_DIRECT) == 0 &&
           read_block(descriptor(), kDiskBlockBytes) != EINVAL;
  if (!direct && !is_shared) ::fcntl(descriptor(), F_SETFL, 0);
  const std::uint64_t request =
      base::queue_number(descriptor(), "max_sectors_kb").value_or(kMostPieceBytes) * base::kKiB;
  piece_bytes = std::clamp(request - request % kDiskBlockBytes, kLeastPieceBytes, kMostPieceBytes);
}

std::optional<int> OpenCopy::find_change() const {
  struct stat status{};
  if (!stat_at_once(descriptor(), status)) return errno;
  if (status.st_nlink == 0 && !is_original) return ENOENT;
  const checkpoint::File& file = place.file;
  if (std::cmp_less(status.st_size, file.bytes)) return 0;
  // A mirror's version is left out, or a chmod would have all of it compared again.
  if (std::cmp_greater(status.st_size, file.bytes) ||
      checkpoint::modified_ns_of(status) != file.modified_ns ||
      (is_original && file.version != 0 && checkpoint::version_of(status) != file.version)) {
    return ESTALE;
  }
  return std::nullopt;
}

void OpenCopy::try_reading() const {
  const std::uint64_t first = place.extents.list().front().begin;
  read_through({first, first + 1});
  if (const auto change = find_change()) store::fail_to_read(place.file, *change);
}

void OpenCopy::read_through(mirror::Extent extent) const {
  for (std::uint64_t at = extent.begin; at < extent.end; at += kDiskBlockBytes) {
    if (const int failure = read_block(descriptor(), at)) store::fail_to_read(place.file, failure);
  }
}

}  // namespace larder::loader
