// Several models, which the steward in `larder serve` loads and unloads. shared/roster/words.h has
// the protocol.
#pragma once

#include <functional>

#include "services/gateway/models.h"

namespace larder::gateway {

// Reads a loaded model's tokenizer and template. It is called on a thread of its own.
using LoadFrontend = std::function<std::shared_ptr<Frontend>(const roster::Entry&)>;

std::unique_ptr<Models> stewarded_models(http::Loop& loop, base::Instance instance,
                                         LoadFrontend load, const LinkTimes& times);

}  // namespace larder::gateway
