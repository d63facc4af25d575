#include "services/cli/hub/partial_blob.h"

#include <fcntl.h>

#include <algorithm>
#include <cassert>
#include <charconv>
#include <span>

#include "services/cli/hub/remote_repo.h"
#include "shared/base/error.h"
#include "shared/base/units.h"
#include "shared/base/write_file.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

// The hub allows an anonymous user ten requests a second. Larger pieces would wait so long to be
// joined that they would reach the disk twice.
constexpr std::uint64_t kMostPieceBytes = 64 * base::kMiB;
constexpr std::uint64_t kLeastPieceBytes = 4 * base::kMiB;
constexpr std::uint64_t kStepBytes = 4 * base::kMiB;
constexpr std::string_view kPieceMark = ".from-";
constexpr std::string_view kIncomplete = ".incomplete";

fs::path start_path(const fs::path& blobs, const Blob& blob) {
  return blobs / fmt::format("{}{}", blob.hash, kIncomplete);
}

std::map<std::uint64_t, fs::path> find_pieces(const fs::path& blobs, const Blob& blob) {
  const std::string prefix = fmt::format("{}{}", blob.hash, kPieceMark);
  std::map<std::uint64_t, fs::path> pieces;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(blobs, error)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix)) continue;
    std::uint64_t offset = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), offset);
    if (name == fmt::format("{}{}{}", prefix, offset, kIncomplete)) pieces[offset] = entry.path();
  }
  return pieces;
}

std::uint64_t size_or_zero(const fs::path& path) {
  std::error_code error;
  const std::uint64_t bytes = fs::file_size(path, error);
  return error ? 0 : bytes;
}

base::Descriptor open_file(const fs::path& path) {
  base::Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file) base::fail_errno("cannot open {}", path.string());
  return file;
}

// At least one byte.
std::string_view read_some(const base::Descriptor& file, const fs::path& path, std::uint64_t offset,
                           std::uint64_t most, std::span<char> buffer) {
  const ssize_t got = TEMP_FAILURE_RETRY(
      ::pread(file.get(), buffer.data(), std::min<std::uint64_t>(most, buffer.size()), offset));
  if (got < 0) base::fail_errno("cannot read {}", path.string());
  if (got == 0) base::fail("{} shrank during the download; try again", path.string());
  return {buffer.data(), static_cast<std::size_t>(got)};
}

}  // namespace

std::uint64_t PartialBlob::bytes_on_disk(const fs::path& blobs, const Blob& blob) {
  std::uint64_t bytes = size_or_zero(start_path(blobs, blob));
  for (const auto& [offset, path] : find_pieces(blobs, blob)) bytes += size_or_zero(path);
  return std::min(bytes, blob.bytes);
}

void PartialBlob::remove_files(const fs::path& blobs, const Blob& blob) {
  std::error_code error;
  fs::remove(start_path(blobs, blob), error);
  for (const auto& [offset, path] : find_pieces(blobs, blob)) fs::remove(path, error);
}

PartialBlob::PartialBlob(fs::path blobs, Blob blob)
    : blobs_(std::move(blobs)),
      blob_(std::move(blob)),
      piece_bytes_(std::clamp(base::divide_up(blob_.bytes, kMostRequestsAtOnce), kLeastPieceBytes,
                              kMostPieceBytes)),
      path_(start_path(blobs_, blob_)),
      file_(open_file(path_)),
      digest_(blob_),
      joined_(fs::file_size(path_)),
      buffer_(std::min(kStepBytes, blob_.bytes)) {
  for (const auto& [offset, path] : find_pieces(blobs_, blob_)) {
    const std::uint64_t bytes = fs::file_size(path);
    const bool fits = offset % piece_bytes_ == 0 && offset < blob_.bytes &&
                      bytes <= std::min(piece_bytes_, blob_.bytes - offset);
    if (fits && offset + bytes > std::max(joined_, offset)) {
      pieces_[offset].bytes = bytes;
    } else {
      fs::remove(path);
    }
  }
  if (joined_ > blob_.bytes) restart();
}

fs::path PartialBlob::piece_path(std::uint64_t offset) const {
  return blobs_ / fmt::format("{}{}{}{}", blob_.hash, kPieceMark, offset, kIncomplete);
}

std::uint64_t PartialBlob::bytes() const {
  std::uint64_t bytes = joined_;
  for (const auto& [offset, piece] : pieces_)
    bytes += std::max(offset + piece.bytes, joined_) - std::max(offset, joined_);
  return bytes;
}

std::vector<PartialBlob::Gap> PartialBlob::gaps() const {
  std::vector<Gap> gaps;
  for (std::uint64_t offset = 0; offset < blob_.bytes; offset += piece_bytes_) {
    const auto piece = pieces_.find(offset);
    const Gap gap{std::max(joined_, offset + (piece == pieces_.end() ? 0 : piece->second.bytes)),
                  std::min(offset + piece_bytes_, blob_.bytes)};
    if (gap.begin < gap.end) gaps.push_back(gap);
  }
  return gaps;
}

void PartialBlob::write(std::uint64_t offset, std::string_view data) {
  if (offset <= joined_) {
    data.remove_prefix(std::min<std::uint64_t>(joined_ - offset, data.size()));
    base::write_at(file_, path_, joined_, data);
    joined_ += data.size();
    return;
  }
  const std::uint64_t start = offset - offset % piece_bytes_;
  Piece& piece = pieces_[start];
  assert(offset == start + piece.bytes && piece.bytes + data.size() <= piece_bytes_);
  const fs::path path = piece_path(start);
  if (!piece.file) piece.file = open_file(path);
  base::write_at(piece.file, path, piece.bytes, data);
  piece.bytes += data.size();
  if (piece.bytes == piece_bytes_) piece.file = {};
}

void PartialBlob::join_first_piece() {
  auto& [offset, piece] = *pieces_.begin();
  const fs::path path = piece_path(offset);
  if (!piece.file) piece.file = open_file(path);
  const std::uint64_t end = offset + piece.bytes;
  if (joined_ < end)
    write(joined_, read_some(piece.file, path, joined_ - offset, end - joined_, buffer_));
  if (joined_ < end) return;
  fs::remove(path);
  pieces_.erase(pieces_.begin());
}

bool PartialBlob::advance() {
  const bool joins = !pieces_.empty() && pieces_.begin()->first <= joined_;
  if (joins) join_first_piece();
  if (hashed_ == joined_) return joins;
  const std::string_view data = read_some(file_, path_, hashed_, joined_ - hashed_, buffer_);
  digest_.add(data);
  hashed_ += data.size();
  return true;
}

void PartialBlob::restart() {
  for (const auto& [offset, piece] : pieces_) fs::remove(piece_path(offset));
  pieces_.clear();
  if (::ftruncate(file_.get(), 0) != 0) base::fail_errno("cannot empty {}", path_.string());
  joined_ = hashed_ = 0;
  digest_ = Digest(blob_);
}

bool PartialBlob::finish() {
  assert(is_whole());
  if (!digest_.matches()) {
    restart();
    return false;
  }
  // A blob under its final name is trusted, after a power cut too.
  if (::fdatasync(file_.get()) != 0) base::fail_errno("cannot write {}", path_.string());
  fs::rename(path_, blobs_ / blob_.hash);
  return true;
}

}  // namespace larder::cli
