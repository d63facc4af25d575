#include "services/compute/sequences/page_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <optional>

#include "shared/base/hash.h"
#include "shared/base/log.h"
#include "shared/base/units.h"

namespace larder::compute {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kNanoseconds = 1'000'000'000;
constexpr std::uint64_t kBlockBytes = 4096;  // a file takes whole ones, and its header one more

std::optional<PageName> parse_name(const std::string& file_name) {
  PageName name;
  const int fields = std::sscanf(file_name.c_str(), "%16" SCNx64 "-%16" SCNx64 "%16" SCNx64,
                                 &name.identity, &name.chain[0], &name.chain[1]);
  return fields == 3 && name.file_name() == file_name ? std::optional(name) : std::nullopt;
}

}  // namespace

PageName PageName::then(std::span<const wire::TokenId> tokens) const {
  return {identity,
          base::digest(chain, {reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()})};
}

std::string PageName::file_name() const {
  return fmt::format("{:016x}-{:016x}{:016x}.page", identity, chain[0], chain[1]);
}

std::uint64_t PageName::hash() const {
  return base::Hash().add(identity).add(chain[0]).add(chain[1]).value();
}

PageFolder::PageFolder(fs::path path, std::span<const std::uint64_t> identities,
                       std::uint64_t max_bytes)
    : path_(std::move(path)), max_bytes_(max_bytes) {
  std::size_t of_others = 0;
  for (const fs::path& file : fs::directory_iterator(path_)) {
    const std::optional<PageName> name = parse_name(file.filename());
    struct stat status{};
    if (file.extension() == store::kUnfinishedExtension && parse_name(file.stem())) {
      ::unlink(file.c_str());
    } else if (name && ::lstat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode)) {
      note(*name, {status.st_mtim.tv_sec * kNanoseconds + status.st_mtim.tv_nsec,
                   base::round_up(status.st_size, kBlockBytes)});
      of_others += std::ranges::count(identities, name->identity) > 0 ? 0 : 1;
    } else if (file.filename() != kTokenFolder) {
      base::log_warning("skipping {}: it is not a saved page", file.string());
    }
  }
  if (of_others > 0) {
    base::log_info("skipping {} pages in {} that are of another model, version or kv-type",
                   of_others, path_.string());
  }
  while (bytes_ > max_bytes_) remove_oldest();
}

void PageFolder::forget_since(const fs::path& path, std::int64_t time_s) {
  std::error_code none;
  for (const fs::path& file : fs::directory_iterator(path, none)) {
    struct stat status{};
    if (parse_name(file.filename()) && ::lstat(file.c_str(), &status) == 0 &&
        status.st_mtim.tv_sec >= time_s - 1)
      ::unlink(file.c_str());
  }
}

bool PageFolder::touch(const PageName& name, std::int64_t time_ns) {
  const auto found = files_.find(name);
  if (found == files_.end()) return false;
  const File file{time_ns, found->second.bytes};
  forget(name);
  const timespec time{time_ns / kNanoseconds, time_ns % kNanoseconds};
  const std::array times{time, time};
  if (::utimensat(AT_FDCWD, (path_ / name.file_name()).c_str(), times.data(), 0) != 0) return false;
  note(name, file);
  return true;
}

bool PageFolder::make_room(std::uint64_t payload_bytes, std::int64_t time_ns) {
  while (bytes_ + payload_bytes + kBlockBytes > max_bytes_ || files_.size() >= kMaxFiles) {
    if (by_time_.empty() || by_time_.begin()->first > time_ns) return false;
    remove_oldest();
  }
  return true;
}

void PageFolder::write(const PageName& name, store::StateKind kind, std::span<const std::byte> page,
                       std::int64_t time_ns) {
  store::write_state_file(path_ / name.file_name(), kind, name.hash(), page);
  note(name, {time_ns, page.size() + kBlockBytes});
  touch(name, time_ns);
}

void PageFolder::note(const PageName& name, File file) {
  files_.emplace(name, file);
  by_time_.emplace(file.time_ns, name);
  bytes_ += file.bytes;
}

void PageFolder::forget(const PageName& name) {
  const File file = files_.extract(name).mapped();
  by_time_.erase({file.time_ns, name});
  bytes_ -= file.bytes;
}

void PageFolder::remove_oldest() {
  const PageName name = by_time_.begin()->second;
  ::unlink((path_ / name.file_name()).c_str());
  forget(name);
}

}  // namespace larder::compute
