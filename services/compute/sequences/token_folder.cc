#include "services/compute/sequences/token_folder.h"

#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/base/units.h"
#include "shared/wire/codec.h"

namespace larder::compute {
namespace {

constexpr std::uint64_t kMostTokenFileBytes = 256 * base::kMiB;
constexpr std::uint64_t kTokenBlockBytes = 4096;  // a file takes whole ones

}  // namespace

TokenFolder::TokenFolder(std::filesystem::path path, Identity identity, std::uint64_t max_bytes)
    : path_(std::move(path)), identity_(identity), max_bytes_(max_bytes) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(path_, error)) {
    File file{.bytes = base::round_up(entry.file_size(error), kTokenBlockBytes),
              .time = entry.last_write_time(error)};
    if (std::sscanf(entry.path().filename().c_str(),
                    "%16" SCNx64 "-%16" SCNx64 "-%16" SCNx64 "%16" SCNx64, &file.identity.settings,
                    &file.identity.pages, &file.chain[0], &file.chain[1]) == 4 &&
        path_of(file) == entry.path() && !error) {
      files_.push_back(file);
    }
  }
  std::ranges::sort(files_, {}, &File::time);
}

std::filesystem::path TokenFolder::path_of(const File& file) const {
  return path_ / fmt::format("{:016x}-{:016x}-{:016x}{:016x}.tokens", file.identity.settings,
                             file.identity.pages, file.chain[0], file.chain[1]);
}

void TokenFolder::write(std::span<const PageName> names, const wire::Generate& request) {
  std::string payload;
  wire::encode(request, payload);
  const File added{identity_, names.back().chain,
                   base::round_up(store::kStateHeaderBytes + payload.size(), kTokenBlockBytes)};
  if (added.bytes > max_bytes_) return;
  store::create_state_folder(path_);
  store::write_state_file(path_of(added), store::StateKind::kTokens, identity_.settings,
                          std::as_bytes(std::span(payload)));
  std::set<base::Digest> prefixes;
  for (const PageName& name : names) prefixes.insert(name.chain);
  std::vector<File> kept{added};
  std::uint64_t bytes = added.bytes;
  for (auto file = files_.rbegin(); file != files_.rend(); ++file) {
    const bool is_earlier_turn =
        file->identity.settings == identity_.settings && prefixes.contains(file->chain);
    if (!is_earlier_turn && kept.size() < kMaxFiles && bytes + file->bytes <= max_bytes_) {
      kept.push_back(*file);
      bytes += file->bytes;
    } else if (!is_earlier_turn || path_of(*file) != path_of(added)) {
      ::unlink(path_of(*file).c_str());
    }
  }
  files_.assign(kept.rbegin(), kept.rend());
}

std::vector<std::filesystem::path> TokenFolder::find_outdated() const {
  std::vector<std::filesystem::path> outdated;
  for (const File& file : files_) {
    if (file.identity.settings == identity_.settings && file.identity.pages != identity_.pages)
      outdated.push_back(path_of(file));
  }
  return outdated;
}

std::optional<wire::Generate> TokenFolder::read(const std::filesystem::path& file,
                                                Identity identity) try {
  std::error_code has_gone;
  const std::uint64_t bytes = std::filesystem::file_size(file, has_gone);
  if (bytes < store::kStateHeaderBytes || bytes > kMostTokenFileBytes) return std::nullopt;
  std::string payload(bytes - store::kStateHeaderBytes, '\0');
  if (!store::read_state_file(file, store::StateKind::kTokens, identity.settings,
                              std::as_writable_bytes(std::span(payload)))) {
    return std::nullopt;
  }
  wire::Message message = wire::decode(payload);
  auto* request = std::get_if<wire::Generate>(&message);
  return request != nullptr ? std::optional(std::move(*request)) : std::nullopt;
} catch (const base::Error& error) {
  base::log_warning("skipping {}: {}", file.string(), error.what());
  return std::nullopt;
}

}  // namespace larder::compute
