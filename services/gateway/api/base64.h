// Base64 as people send it: in either alphabet, wrapped in lines or not, with or without padding.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace larder::gateway::api {

// Empty if the text is not base64.
std::optional<std::string> decode_base64(std::string_view text);

// In the standard alphabet, with padding.
std::string encode_base64(std::string_view bytes);

}  // namespace larder::gateway::api
