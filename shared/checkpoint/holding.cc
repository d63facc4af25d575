#include "shared/checkpoint/holding.h"

#include <sys/mman.h>

#include <cassert>
#include <nlohmann/json.hpp>

#include "shared/base/read_file.h"
#include "shared/base/write_file.h"
#include "shared/checkpoint/input_file.h"

namespace larder::checkpoint {
namespace {

using base::Json;

// The order of the sealed descriptors. Those of the files follow, in the manifest's order.
constexpr std::size_t kManifest = 0, kCopies = 1, kFirstFile = 2;
constexpr const char* kName = "the copy of the model's headers";

std::shared_ptr<const base::Descriptor> make_memory_file() {
  auto file = std::make_shared<base::Descriptor>(::memfd_create("larder-held", MFD_CLOEXEC));
  if (!*file) base::fail_errno("cannot make {}", kName);
  return file;
}

}  // namespace

Holding::Holding(std::string model)
    : model_(std::move(model)), is_recording_(true), copies_(make_memory_file()) {}

// The manifest is CBOR, since a path need not be UTF-8.
Holding::Holding(const Descriptors& sealed) : is_recording_(false), copies_(sealed.at(kCopies)) {
  const InputFile input(File{.path = kName, .held = sealed[kManifest]});
  const Json manifest = Json::from_cbor(input.read(0, input.bytes()));
  model_ = manifest.at("model");
  answers_ = manifest.at("answers");
  for (const Json& file : manifest.at("files")) {
    const auto path = file.at("path").get<std::string>();
    Entry entry{{path, file.at("bytes"), file.at("modified_ns"), file.at("version"),
                 sealed.at(kFirstFile + entries_.size())}};
    for (const Json& piece : file.at("pieces"))
      entry.pieces[piece.at(0)] = {piece.at(1), piece.at(2)};
    entries_[path] = std::move(entry);
  }
}

Holding::Descriptors Holding::seal() {
  assert(is_recording_);
  is_recording_ = false;
  Descriptors sealed{make_memory_file(), copies_};
  Json files = Json::array();
  for (const auto& [path, entry] : entries_) {
    Json pieces = Json::array();
    for (const auto& [offset, piece] : entry.pieces)
      pieces.push_back({offset, piece.place, piece.bytes});
    files.push_back({{"path", path},
                     {"bytes", entry.file.bytes},
                     {"modified_ns", entry.file.modified_ns},
                     {"version", entry.file.version},
                     {"pieces", std::move(pieces)}});
    sealed.push_back(entry.file.held);
  }
  std::string manifest;
  Json::to_cbor({{"model", model_}, {"answers", answers_}, {"files", files}}, manifest);
  base::write_at(*sealed[kManifest], kName, 0, manifest);
  return sealed;
}

std::string Holding::recall(std::string_view question, const std::filesystem::path& path,
                            const std::function<std::string()>& look) {
  const std::string key = fmt::format("{} {}", question, path.string());
  if (const auto known = answers_.find(key); known != answers_.end()) return known->second;
  std::string answer = look();
  if (is_recording_) answers_[key] = answer;
  return answer;
}

const File* Holding::find(const std::filesystem::path& path) {
  if (const auto known = entries_.find(path); known != entries_.end()) return &known->second.file;
  if (!is_recording_) return nullptr;
  return &entries_.emplace(path, Entry{open_file({path})}).first->second.file;
}

std::string Holding::read(const File& file, std::uint64_t offset, std::uint64_t bytes,
                          const ReadAt& read) {
  auto& pieces = entries_.at(file.path).pieces;
  std::string data;
  data.reserve(bytes);
  for (const std::uint64_t end = offset + bytes; data.size() < bytes;) {
    const std::uint64_t at = offset + data.size();
    const auto next = pieces.upper_bound(at);
    if (next != pieces.begin()) {
      const auto& [start, piece] = *std::prev(next);
      if (at < start + piece.bytes) {
        const std::size_t known = data.size();
        data.resize(std::min(end, start + piece.bytes) - offset);
        base::read_at(*copies_, kName, piece.place + at - start, std::span(data).subspan(known));
        continue;
      }
    }
    const std::string gap =
        read(at, (next == pieces.end() ? end : std::min(end, next->first)) - at);
    data += gap;
    if (!is_recording_) continue;
    base::write_at(*copies_, kName, copied_bytes_, gap);
    pieces[at] = {copied_bytes_, gap.size()};
    copied_bytes_ += gap.size();
  }
  return data;
}

File Holding::refresh(const File& file) const {
  const auto entry = entries_.find(file.path);
  if (entry == entries_.end()) return file;
  File now = inspect_file(file);
  if (now == file || now.bytes != file.bytes) return file;
  for (const auto& [offset, piece] : entry->second.pieces) {
    std::string copy(piece.bytes, '\0'), found(piece.bytes, '\0');
    base::read_at(*copies_, kName, piece.place, copy);
    base::read_at(*file.held, file.path, offset, found);
    if (copy != found) return file;
  }
  return now;
}

}  // namespace larder::checkpoint
