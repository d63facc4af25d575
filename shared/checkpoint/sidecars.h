// Sidecars are published beside a model, in its formats, and are not one: adapters, projectors,
// importance matrices and draft heads. gguf_roles.h passes them over by name when it chooses among
// files; this is for one that was named directly, whatever it is called.
#pragma once

#include "shared/checkpoint/checkpoint.h"

namespace larder::checkpoint {

bool is_projector(const Checkpoint& gguf);

// Throws an Error that says what it is and what to do, if its header is a sidecar's.
void refuse_sidecar(const Checkpoint& checkpoint);

}  // namespace larder::checkpoint
