#include "services/loader/open_copy.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "shared/base/error.h"
#include "shared/base/host.h"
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

}  // namespace

// O_NONBLOCK is only in case the path now names a pipe, and either F_SETFL clears it.
OpenCopy::OpenCopy(mirror::Copy copy, std::size_t on_drive, bool original, bool try_direct)
    : place(std::move(copy)),
      drive(on_drive),
      is_original(original),
      descriptor(::open(place.file.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!descriptor) base::fail_errno("cannot open {}", place.file.path.string());
  // Read-ahead would fetch the neighbouring experts.
  ::posix_fadvise(descriptor.get(), 0, 0, POSIX_FADV_RANDOM);
  // A file system may take the flag, and then refuse reads that are not aligned to larger blocks.
  direct = try_direct && ::fcntl(descriptor.get(), F_SETFL, O_DIRECT) == 0 &&
           read_block(descriptor.get(), kDiskBlockBytes) != EINVAL;
  if (!direct) ::fcntl(descriptor.get(), F_SETFL, 0);
  const std::uint64_t request =
      base::queue_number(descriptor.get(), "max_sectors_kb").value_or(kMostPieceBytes) * base::kKiB;
  piece_bytes = std::clamp(request - request % kDiskBlockBytes, kLeastPieceBytes, kMostPieceBytes);
}

std::optional<int> OpenCopy::find_change() const {
  struct stat status{};
  if (::fstat(descriptor.get(), &status) != 0) return errno;
  if (status.st_nlink == 0 && !is_original) return ENOENT;
  const std::int64_t modified_ns = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
  if (std::cmp_less(status.st_size, place.file.bytes)) return 0;
  if (std::cmp_greater(status.st_size, place.file.bytes) || modified_ns != place.file.modified_ns)
    return ESTALE;
  return std::nullopt;
}

void OpenCopy::try_reading() const {
  const int failure = read_block(descriptor.get(), place.extents.list().front().begin);
  if (const auto error = failure != 0 ? failure : find_change())
    store::fail_to_read(place.file, *error);
}

}  // namespace larder::loader
