// Release 0.1.0 named what it saved by the checkpoint's fingerprint, which a fine-tune may share
// with its base. Those files go to the first checkpoint that opens the folder with that
// fingerprint, its heir, and to no other. `FINGERPRINT.heir` records which that is. The heir saves
// under its identity, as every checkpoint does, so the old files are only ever read.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "shared/base/options.h"
#include "shared/families/model.h"

namespace larder::store {

// Makes this checkpoint the heir, unless there is one. A failure is logged, and leaves none.
void claim_inheritance(const std::filesystem::path& state_dir, const families::Model& model,
                       std::uint64_t identity);

// What the old conversations go by, if this checkpoint is their heir.
std::optional<std::uint64_t> inherited_state_identity(const std::filesystem::path& state_dir,
                                                      const families::Model& model,
                                                      base::KvType kv_type, std::uint64_t identity);

// A float for each expert of the model's own layers: its saved or inherited heat, or else zeros.
std::vector<float> read_heat(const std::filesystem::path& state_dir, const families::Model& model,
                             std::uint64_t identity);

}  // namespace larder::store
