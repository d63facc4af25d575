// The folder that `larder mirror` writes. Each of the model's files has a sparse twin, under a name
// that no program takes for a model, and an index says which of its bytes are there:
//
//   NUMBER-NAME.part
//   mirror.json       {"version": 1, "fingerprint": "HEX", "files": [[[BEGIN, END], ...], ...]}
//
// Bytes are synced before the index lists them, and it drops them before they are freed.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "shared/families/model.h"
#include "shared/mirror/extents.h"

namespace larder::mirror {

using Index = std::vector<Extents>;  // for each of the model's files

std::filesystem::path part_path(const std::filesystem::path& folder, const families::Model& model,
                                std::size_t file);

// A mirror may be read for any checkpoint that has its experts, but is written only for its own.
enum class Whose { kAnyOnes, kThisOnes };

// Empty if there is none. Throws if it is damaged, or does not suit the checkpoint.
std::optional<Index> read_index(const std::filesystem::path& folder, const families::Model& model,
                                Whose whose);

// The old one or the new one is there whenever this ends.
void write_index(const std::filesystem::path& folder, const families::Model& model,
                 const Index& index);

}  // namespace larder::mirror
