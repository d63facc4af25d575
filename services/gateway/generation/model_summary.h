// How requests will be turned into prompts and sampled, for the log at the start.
#pragma once

#include <string>

#include "services/gateway/generation/model.h"

namespace larder::gateway::generation {

// "chat template: the model's own; tool format: hermes"
std::string describe_template(const Model& model);

// "sampling defaults: temperature 0.6, top-k 20, ...", under the settings' names.
std::string describe_input(const Model& model);
std::string describe_sampling(const Model& model);

}  // namespace larder::gateway::generation
