// /v1/score: how likely each of some given answers is, after a prompt or a conversation.
#pragma once

#include "services/gateway/api/route.h"

namespace larder::gateway::score {

api::Start score_choices(const api::Call& call);

}  // namespace larder::gateway::score
