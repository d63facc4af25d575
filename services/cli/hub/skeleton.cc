#include "services/cli/hub/skeleton.h"

#include <algorithm>
#include <fstream>

#include "services/cli/hub/file_choice.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kLeastWindowBytes = 256 * base::kKiB;
constexpr std::uint64_t kMostWindowBytes = 8 * base::kMiB;
constexpr std::uint64_t kMostSmallFileBytes = 256 * base::kMiB;

bool holds_weights(const std::string& file) {
  return file.ends_with(".gguf") || file.ends_with(".safetensors");
}

}  // namespace

Skeleton::Skeleton(const HubName& name) : name_(name), remote_(name.repo) {
  std::string folder = fs::temp_directory_path() / "larder-plan-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) base::fail_errno("cannot create {}", folder);
  folder_ = folder;
}

Skeleton::~Skeleton() {
  std::error_code error;
  fs::remove_all(folder_, error);
}

fs::path Skeleton::place(const std::string& file) const {
  fs::path path = folder_ / file;
  const std::uint64_t bytes = remote_.listing().at(file).bytes;
  if (!holds_weights(file) && bytes > kMostSmallFileBytes)
    base::fail("{} has {}, over the limit of {}", file, base::format_bytes(bytes),
               base::format_bytes(kMostSmallFileBytes));
  fs::create_directories(path.parent_path());
  if (!(std::ofstream(path) << (holds_weights(file) ? "" : remote_.read(file, 0, bytes))
                            << std::flush))
    base::fail_errno("cannot write {}", path.string());
  fs::resize_file(path, bytes);
  return path;
}

std::string Skeleton::read(const std::string& file, std::uint64_t offset, std::uint64_t bytes) {
  const std::uint64_t end = window_offset_ + window_.size();
  const bool is_near =
      file == window_file_ && offset >= window_offset_ && offset <= end + window_.size();
  if (!is_near || offset + bytes > end) {
    const std::uint64_t ahead =
        std::clamp(is_near ? 2 * window_.size() : 0, kLeastWindowBytes, kMostWindowBytes);
    window_ = remote_.read(
        file, offset, std::min(std::max(bytes, ahead), remote_.listing().at(file).bytes - offset));
    window_file_ = file;
    window_offset_ = offset;
  }
  return window_.substr(offset - window_offset_, bytes);
}

checkpoint::Checkpoint Skeleton::open() {
  std::set<std::string> files;
  for (const auto& entry : remote_.listing()) files.insert(entry.first);
  const FileChoice choice =
      choose_files(name_, files, [this](const std::string& file) { return place(file); });
  for (const std::string& file : choice.files) place(file);
  const auto fetch = [this](const fs::path& path, std::uint64_t offset, std::uint64_t bytes) {
    return read(path.lexically_relative(folder_), offset, bytes);
  };
  return checkpoint::open(folder_ / choice.entry, checkpoint::Vocabulary::kSkip, {.fetch = fetch});
}

}  // namespace larder::cli
