#include "services/gateway/chat/built_in_templates.h"

#include <fmt/core.h>

namespace larder::gateway::chat {
namespace {

constexpr std::string_view kSources[] = {
#include <templates.inc>
};

}  // namespace

std::optional<std::string_view> built_in_template(std::string_view architecture) {
  const std::string word = fmt::format(" {} ", architecture);
  for (const std::string_view source : kSources) {
    if (source.substr(0, source.find('\n')).find(word) != source.npos) return source;
  }
  return std::nullopt;
}

}  // namespace larder::gateway::chat
