#include "shared/store/pulled_checksums.h"

#include <cstring>

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/base/read_file.h"
#include "shared/base/write_file.h"

namespace larder::store {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kListMagic = "LARDERC1";

std::string sealed(std::string text) {
  const std::uint64_t sum = checksum_of(std::as_bytes(std::span(text)));
  return text.append(reinterpret_cast<const char*>(&sum), sizeof sum);
}

std::vector<PulledChecksum> read_list(const fs::path& path) {
  const std::string text = base::read_file(path);
  if (!text.starts_with(kListMagic) || text.size() < kListMagic.size() + sizeof(std::uint64_t) ||
      sealed(text.substr(0, text.size() - sizeof(std::uint64_t))) != text) {
    base::fail("{} is damaged; delete it, and pull the model again", path.string());
  }
  std::vector<PulledChecksum> list((text.size() - kListMagic.size()) / sizeof(PulledChecksum));
  for (std::size_t i = 0; i < list.size(); ++i)
    std::memcpy(&list[i], &text[kListMagic.size() + i * sizeof list[i]], sizeof list[i]);
  return list;
}

}  // namespace

std::optional<fs::path> pulled_checksums_path(const fs::path& file) {
  std::error_code is_gone;
  const fs::path blob = fs::canonical(file, is_gone);
  if (blob.parent_path().filename() != "blobs") return std::nullopt;
  return blob.parent_path().parent_path() / "larder" / (blob.filename().string() + ".checksums");
}

void write_pulled_checksums(const fs::path& path, std::span<const PulledChecksum> checksums) {
  std::string text(kListMagic);
  text.append(reinterpret_cast<const char*>(checksums.data()), checksums.size_bytes());
  base::replace_file(path, sealed(std::move(text)), base::Readers::kAll);
}

void take_pulled_checksums(std::span<const checkpoint::File> files, const Checksums& table) {
  for (std::uint32_t index = 0; index < files.size(); ++index) {
    const std::optional<fs::path> path = pulled_checksums_path(files[index].path);
    if (std::error_code unknown; !path || !fs::exists(*path, unknown)) continue;
    try {
      for (const auto [offset, bytes, sum] : read_list(*path)) {
        if (Checksum* entry = table.find({index, offset, bytes})) entry->sum = sum;
      }
    } catch (const base::Error& error) {
      base::log_warning("{}", error.what());
    }
  }
}

}  // namespace larder::store
