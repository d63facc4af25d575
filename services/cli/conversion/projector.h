// A folder's towers as an mmproj file holds them. Like the model's form, it is made by reading the
// folder.
#pragma once

#include <optional>

#include "services/cli/conversion/form.h"

namespace larder::cli {

struct ProjectorForm {
  GgufForm file;
  // What the towers look up in the model's own GGUF.
  families::GgufSettings of_model;
  std::vector<OutputTensor> tensors_of_model;
  bool hears = false;
};

// Empty if the folder has no tower that Larder supports. Throws if it has one that cannot be
// written.
std::optional<ProjectorForm> make_projector_form(const checkpoint::Checkpoint& folder);

}  // namespace larder::cli
