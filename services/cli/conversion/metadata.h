// A GGUF's keys: the model's settings, its sampling defaults, its tokenizer and its chat templates.
#pragma once

#include "services/cli/conversion/form.h"
#include "shared/checkpoint/gguf_header.h"

namespace larder::cli {

void add_settings(const checkpoint::Checkpoint& checkpoint, const GgufForm& form,
                  checkpoint::GgufHeader& header);

// Those, and all the others. Throws if GGUF has no form for the tokenizer.
void add_metadata(const checkpoint::Checkpoint& checkpoint, const GgufForm& form,
                  checkpoint::GgufHeader& header);

}  // namespace larder::cli
