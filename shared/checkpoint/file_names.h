// What the names of a checkpoint's files say. No link is resolved: in a hub cache, a shard's
// siblings stand beside the link and not beside its target.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "shared/checkpoint/checkpoint.h"

namespace larder::checkpoint {

// The paths in `folder` with an extension, in any letter case. Sorted; hidden files are left out.
std::vector<std::filesystem::path> list_files(const std::filesystem::path& folder,
                                              std::string_view extension, const Held& held = {});

// A mirror is named by its folder, or by a file in that.
std::filesystem::path mirror_folder(const std::filesystem::path& mirror);

// `path`, unless it is missing and a mirror has a file of its name.
std::filesystem::path find_shard(const std::filesystem::path& path, const Sources& sources);

// For NAME-00002-of-00003.EXT, shards 1 to 3; for any other name, the path alone. Throws if a
// shard is missing.
std::vector<std::filesystem::path> all_shards(const std::filesystem::path& path,
                                              const Sources& sources);

// NAME, for NAME-00002-of-00003.EXT and for NAME.EXT.
std::string unsharded_stem(const std::filesystem::path& path);

// "org/repo" for a path inside a hub cache; otherwise empty.
std::string hub_name(const std::filesystem::path& path);

}  // namespace larder::checkpoint
