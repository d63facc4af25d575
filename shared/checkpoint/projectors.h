// A projector is the GGUF file, named mmproj, that holds a GGUF model's towers. It lies in the
// model's folder, or one up if that folder is named after a weight type.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "shared/checkpoint/checkpoint.h"
#include "shared/checkpoint/gguf_roles.h"

namespace larder::checkpoint {

struct Projector {
  std::filesystem::path path;
  bool is_sure = false;  // by the names of the files around it, it is no other model's
};

// Those that may be the model's, by names alone. The closer name comes first, then the nearer
// folder, and then BF16, F16, F32 and the largest. `model` is a relative path, as `files` have.
std::vector<Projector> find_projectors(const FileSizes& files, const std::filesystem::path& model);

// The same, among the files around a GGUF model as its instance found them.
std::vector<Projector> find_projectors(const Checkpoint& model);

// Throws an Error that names the file, if it is no projector.
Checkpoint open_projector(const std::filesystem::path& path, const Checkpoint& model);

// Whether both headers give one model's name.
bool are_named_alike(const Checkpoint& model, const Checkpoint& projector);

}  // namespace larder::checkpoint
