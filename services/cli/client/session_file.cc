#include "services/cli/client/session_file.h"

#include <nlohmann/json.hpp>

#include "shared/base/json.h"
#include "shared/base/write_file.h"

namespace larder::cli {
namespace {

constexpr int kVersion = 1;

}  // namespace

std::vector<ChatMessage> read_session(const std::filesystem::path& path) try {
  const base::Json session = base::read_json(path);
  if (session.at("version") != kVersion)
    base::fail("{} has version {}, and this program reads {}", path.string(),
               session.at("version").dump(), kVersion);
  std::vector<ChatMessage> messages;
  for (const base::Json& message : session.at("messages")) {
    messages.push_back(
        {message.at("role"), message.at("content"), message.value("reasoning_content", "")});
  }
  return messages;
} catch (const base::Json::exception& error) {
  base::fail("{} is not a saved conversation: {}", path.string(), error.what());
}

void write_session(const std::filesystem::path& path, const std::vector<ChatMessage>& messages) {
  base::Json session = {{"version", kVersion}, {"messages", base::Json::array()}};
  for (const ChatMessage& message : messages) {
    session["messages"].push_back({{"role", message.role}, {"content", message.content}});
    if (!message.reasoning.empty())
      session["messages"].back()["reasoning_content"] = message.reasoning;
  }
  base::replace_file(path, base::dump_json(session, 2) + "\n", base::Readers::kOwner);
}

}  // namespace larder::cli
