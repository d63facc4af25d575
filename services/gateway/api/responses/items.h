// The Responses protocol's input items, as a conversation.
#pragma once

#include "services/gateway/api/responses/tools.h"

namespace larder::gateway::responses {

// The chat borrows from the item.
void read_item(const api::Field& item, api::JsonParser& parser, api::Chat& chat, Tools& tools);

}  // namespace larder::gateway::responses
