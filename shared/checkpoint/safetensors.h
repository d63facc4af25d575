// The reader of Hugging Face folders: config.json and safetensors.
#pragma once

#include <filesystem>

#include "shared/checkpoint/checkpoint.h"

namespace larder::checkpoint {

// Whether there are weights, or an index of them.
bool holds_safetensors(const std::filesystem::path& folder, const Held& held);

// Reads model.safetensors if it is there, as transformers does; else the shards that the index
// names; else the shards that are there.
Checkpoint open_safetensors(const std::filesystem::path& folder, const Sources& sources);

// The model in the folder above, with this one's tensors in place of its own.
Checkpoint open_side_folder(const std::filesystem::path& folder, const Sources& sources);

}  // namespace larder::checkpoint
