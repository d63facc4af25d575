// Finds a checkpoint's towers, in its own files or in the mmproj file beside a GGUF.
#pragma once

#include "shared/base/options.h"
#include "shared/checkpoint/checkpoint.h"
#include "shared/families/parts/tower.h"

namespace larder::families {

struct ProjectorNotes;

// A tower that cannot be used is no reason to refuse the model, so the result says why it is
// absent. Throws only for a file that the setting `mmproj` names.
Senses describe_senses(const checkpoint::Checkpoint& checkpoint, const base::LoadOptions& options);

// Throws an Error that says why, if the folder has a tower that cannot be used, or that an mmproj
// file could not hold where `notes` are wanted.
Senses read_folder_towers(const checkpoint::Checkpoint& folder, const base::LoadOptions& options,
                          ProjectorNotes* notes = nullptr);

// Throws an Error that says why, if that mmproj file cannot be the model's.
Senses read_projector(const checkpoint::Checkpoint& model, const checkpoint::Checkpoint& projector,
                      const base::LoadOptions& options);

}  // namespace larder::families
