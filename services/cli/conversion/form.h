// A folder's model as GGUF holds it. It is made by reading the folder as its family does, so the
// names are those that reading uses, and nothing in this directory knows a family.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "services/cli/conversion/tensors.h"

namespace larder::cli {

struct GgufForm {
  std::string_view architecture;
  std::uint32_t vocabulary = 0;
  families::GgufSettings settings;
  std::vector<OutputTensor> tensors;
  std::string skipped;  // what else the folder holds, in words
};

// Throws if GGUF has no way to say something that the model needs. No weights are read.
// `for_tables` are the settings that tell which rows of a table stand for an image.
GgufForm make_form(const checkpoint::Checkpoint& checkpoint, const families::Family& family,
                   const TypeChoice& types, const families::GgufSettings& for_tables);

// The header of the file to come. Only the tensors that the form itself holds can be read.
checkpoint::Checkpoint preview(const checkpoint::Checkpoint& folder, const GgufForm& form);

}  // namespace larder::cli
