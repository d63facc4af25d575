// Base64 as people send it: in either alphabet, wrapped in lines or not, with or without padding.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace larder::gateway::api {

// Empty if the text is not base64.
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace larder::gateway::api
