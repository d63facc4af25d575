// Takes the checksums of a downloaded model's weights, in one pass with a check of the hub's hash,
// so that the loader can tell damage that comes before its own first read.
#pragma once

#include <filesystem>

namespace larder::cli {

// For each of the model's blobs that has none yet. A model that Larder cannot serve gets none.
// Throws if a blob does not have its hash.
void keep_checksums(const std::filesystem::path& model);

}  // namespace larder::cli
