#include "services/cli/hub/partial_blob.h"

#include <fcntl.h>

#include "shared/base/error.h"
#include "shared/base/write_file.h"

namespace larder::cli {

namespace fs = std::filesystem;

fs::path PartialBlob::path_of(const fs::path& blobs, const Blob& blob) {
  return blobs / (blob.hash + ".incomplete");
}

PartialBlob::PartialBlob(const fs::path& blobs, Blob blob, Progress& progress)
    : blob_(std::move(blob)),
      path_(path_of(blobs, blob_)),
      file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)),
      digest_(blob_) {
  if (!file_) base::fail_errno("cannot open {}", path_.string());
  bytes_ = digest_.add(file_, path_, progress);
}

void PartialBlob::append(std::string_view piece) {
  base::write_at(file_, path_, bytes_, piece);
  digest_.add(piece);
  bytes_ += piece.size();
}

void PartialBlob::restart() {
  if (::ftruncate(file_.get(), 0) != 0) base::fail_errno("cannot empty {}", path_.string());
  bytes_ = 0;
  digest_ = Digest(blob_);
}

bool PartialBlob::finish() {
  if (!digest_.matches()) {
    restart();
    return false;
  }
  // A blob under its final name is trusted, after a power cut too.
  if (::fdatasync(file_.get()) != 0) base::fail_errno("cannot write {}", path_.string());
  fs::rename(path_, path_.parent_path() / blob_.hash);
  return true;
}

}  // namespace larder::cli
