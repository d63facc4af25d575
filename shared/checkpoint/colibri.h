// What colibri's containers add to a folder of safetensors.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "shared/checkpoint/catalog.h"

namespace larder::checkpoint {

// The stamp of int4 whose bytes hold columns 32 apart.
inline constexpr std::string_view kWideNibbles = "colibri.qwen38.experts-int4g64/1";

// Where a shard's __metadata__ says what a tensor's bytes are, that becomes its type_name.
void apply_stamps(const InputFile& input, const base::Json& metadata, ShardHeader& header);

// A folder within a model's, whose tensors stand in for some of the model's.
bool is_side_folder(const std::filesystem::path& folder, const Held& held);
std::vector<std::filesystem::path> side_shards(const std::filesystem::path& folder,
                                               const Held& held);
void drop_replaced(Checkpoint& checkpoint, const ShardHeader& side_shard);

}  // namespace larder::checkpoint
