// Chat templates for the families whose checkpoints have none. Each file in templates/ is one, and
// its first line lists the names that it serves: {# model_type gguf-architecture #}
#pragma once

#include <optional>
#include <string_view>

namespace larder::gateway::chat {

std::optional<std::string_view> built_in_template(std::string_view architecture);

}  // namespace larder::gateway::chat
