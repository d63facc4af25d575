// The reader of GGUF, versions 2 and 3, which have the same little-endian layout.
#pragma once

#include <filesystem>

#include "shared/checkpoint/checkpoint.h"

namespace larder::checkpoint {

// `path` is a whole file or any shard. Vocabulary::kSkip leaves out the tokenizer's arrays; its
// ids and chat templates stay.
Checkpoint open_gguf(const std::filesystem::path& path, Vocabulary vocabulary,
                     const Sources& sources);

}  // namespace larder::checkpoint
