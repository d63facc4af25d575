#include "services/gateway/chat/built_in_templates.h"

#include <fmt/format.h>

#include <utility>

namespace larder::gateway::chat {
namespace {

constexpr std::pair<std::string_view, std::string_view> kSources[] = {
#include <templates.inc>
};

}  // namespace

std::optional<std::string_view> built_in_template(std::string_view architecture) {
  const std::string word = fmt::format(" {} ", architecture);
  for (const auto& [name, source] : kSources) {
    if (source.substr(0, source.find('\n')).find(word) != source.npos) return source;
  }
  return std::nullopt;
}

}  // namespace larder::gateway::chat
