// One catalog of tensors and metadata, whatever the file format. Opening reads headers and checks
// them against the files' sizes, and never writes. A Checkpoint keeps its files open.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/weight_type.h"
#include "shared/base/descriptor.h"
#include "shared/base/json.h"

namespace larder::checkpoint {

enum class Format { kGguf, kSafetensors };

struct File {
  bool operator==(const File& other) const {
    return path == other.path && bytes == other.bytes && modified_ns == other.modified_ns &&
           version == other.version;
  }

  std::filesystem::path path;
  std::uint64_t bytes = 0;
  std::int64_t modified_ns = 0;
  // Of its inode and change time, so it differs even after a write whose time was put back. A
  // rename or a new link changes it too. Zero if unknown.
  std::uint64_t version = 0;
  std::shared_ptr<const base::Descriptor> held;  // the file itself, whatever is at its path now
};

struct FileRange {
  std::uint32_t file = 0;  // index into Checkpoint::files
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

struct Tensor {
  std::optional<kernels::WeightType> type;  // empty for a type that Larder cannot compute with
  std::string type_name;
  std::vector<std::uint64_t> shape;  // outermost first, as in PyTorch, for both formats
  FileRange range;                   // in GGUF, `bytes` is 0 for an unknown type
};

// Exactly these bytes of a file that has its true size here, and its contents elsewhere.
using Fetch = std::function<std::string(const std::filesystem::path& path, std::uint64_t offset,
                                        std::uint64_t bytes)>;

class Holding;
using Held = std::shared_ptr<Holding>;

struct Sources {
  std::vector<std::string> mirrors;  // where a shard may lie that the model's own folder lacks
  Fetch fetch;                       // if set, for every shard; the fingerprint then means nothing
  Held held;                         // if set, the files as the instance found them
};

struct Checkpoint {
  Format format = Format::kGguf;
  std::filesystem::path path;  // the folder of safetensors, or the first GGUF shard
  std::string name;            // for people: the hub name, or else the folder's or file's
  Sources sources;
  std::vector<File> files;
  std::map<std::string, Tensor, std::less<>> tensors;
  // config.json, or GGUF's key-value pairs as one flat object.
  std::shared_ptr<const base::Json> metadata;
  std::uint64_t header_bytes = 0;  // of the first shard
  // Of the config, the headers and a few samples of every shard; never of paths or times. It is
  // quick, and a fine-tune may have its base's: see shared/families/identity.h.
  std::uint64_t fingerprint = 0;
};

// A GGUF's vocabulary is tens of megabytes in memory, and only the gateway needs it.
enum class Vocabulary { kSkip, kRead };

// `path` is a GGUF file (any shard of a split one) or a Hugging Face folder. Throws an Error that
// names the file and the cause.
Checkpoint open(const std::filesystem::path& path, Vocabulary vocabulary = Vocabulary::kSkip,
                const Sources& sources = {});

// The file that Checkpoint::metadata came from, for messages.
std::filesystem::path metadata_path(const Checkpoint& checkpoint);

// For the few small tensors that are really settings. Weights are the loader's to read.
std::string read_range(const Checkpoint& checkpoint, const FileRange& range);

}  // namespace larder::checkpoint
