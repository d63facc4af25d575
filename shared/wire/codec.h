// A message as bytes: a Frame of messages.proto, in the encoding of Protocol Buffers.
#pragma once

#include <string>
#include <string_view>

#include "shared/wire/messages.h"

namespace larder::wire {

// Replaces the contents of `frame`, so that a sender can keep one buffer.
void encode(const Message& message, std::string& frame);

// Throws an Error for a damaged frame. Any floats stay in `frame`.
Message decode(std::string_view frame);

}  // namespace larder::wire
