// Finds a checkpoint's towers, in its own files or in the mmproj file beside a GGUF.
#pragma once

#include "shared/base/options.h"
#include "shared/checkpoint/checkpoint.h"
#include "shared/families/parts/tower.h"

namespace larder::families {

// A tower that cannot be used is no reason to refuse the model, so the result says why it is
// absent.
Senses describe_senses(const checkpoint::Checkpoint& checkpoint, const base::LoadOptions& options);

}  // namespace larder::families
