// How a request is sampled where it does not say.
#pragma once

#include "shared/base/options.h"
#include "shared/checkpoint/generation_settings.h"
#include "shared/wire/messages.h"

namespace larder::gateway::generation {

// Each field is the setting's, else the model's own. A GGUF that has none of its own takes those
// that its family's makers publish, else llama.cpp's.
wire::Sampling default_sampling(const base::RequestDefaults& given,
                                const checkpoint::Checkpoint& checkpoint,
                                const checkpoint::GenerationSettings& own);

}  // namespace larder::gateway::generation
