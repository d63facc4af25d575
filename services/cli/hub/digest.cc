#include "services/cli/hub/digest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <fstream>
#include <vector>

#include "services/cli/terminal/stop_signals.h"
#include "shared/base/error.h"
#include "shared/base/units.h"

namespace larder::cli {

namespace fs = std::filesystem;

Digest::Digest(Blob expected)
    : expected_(std::move(expected)), context_(::EVP_MD_CTX_new(), ::EVP_MD_CTX_free) {
  const bool git = expected_.hash.size() == kSha1Digits;
  if (!context_ || ::EVP_DigestInit(context_.get(), git ? ::EVP_sha1() : ::EVP_sha256()) != 1) {
    base::fail("libcrypto cannot start a hash");
  }
  if (git) add(fmt::format("blob {}{}", expected_.bytes, '\0'));
}

void Digest::add(std::string_view piece) {
  if (::EVP_DigestUpdate(context_.get(), piece.data(), piece.size()) != 1)
    base::fail("libcrypto cannot hash");
}

std::uint64_t Digest::add(const base::Descriptor& file, const fs::path& path, Progress& progress) {
  std::vector<char> buffer(base::kMiB);
  std::uint64_t bytes = 0;
  while (const ssize_t got = TEMP_FAILURE_RETRY(::read(file.get(), buffer.data(), base::kMiB))) {
    if (got < 0) base::fail_errno("cannot read {}", path.string());
    add({buffer.data(), static_cast<std::size_t>(got)});
    bytes += got;
    progress.show(bytes, expected_.bytes);
    check_stop_signals();
  }
  return bytes;
}

bool Digest::matches() {
  std::vector<unsigned char> digest(expected_.hash.size() / 2);
  return ::EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1 &&
         fmt::format("{:02x}", fmt::join(digest, "")) == expected_.hash;
}

std::optional<std::string> noted_hash(const fs::path& path) {
  const fs::path blob = fs::canonical(path);
  std::string hash = blob.parent_path().filename() == "blobs" ? blob.filename() : "";
  const fs::path whole = fs::absolute(path);
  for (fs::path top = whole.parent_path(); hash.empty() && top.has_relative_path();
       top = top.parent_path()) {
    std::ifstream note(
        (top / ".cache/huggingface/download" / whole.lexically_relative(top)).concat(".metadata"));
    if (std::string commit; note >> commit) note >> hash;
  }
  if (!is_hex(hash, kSha1Digits) && !is_hex(hash, kSha256Digits)) return std::nullopt;
  return hash;
}

}  // namespace larder::cli
