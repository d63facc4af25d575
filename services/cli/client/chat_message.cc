#include "services/cli/client/chat_message.h"

#include <nlohmann/json.hpp>

#include "shared/base/error.h"

namespace larder::cli {
namespace {

constexpr std::string_view kBeforeFormat = "data:image/", kBeforeData = ";base64,";
constexpr const char* kSavedName = "a file in the session";

base::Json write_part(const Attachment& attachment) {
  if (attachment.medium == Medium::kSound) {
    return {{"type", "input_audio"},
            {"input_audio", {{"format", attachment.format}, {"data", attachment.base64}}}};
  }
  const std::string url =
      fmt::format("{}{}{}{}", kBeforeFormat, attachment.format, kBeforeData, attachment.base64);
  return {{"type", "image_url"}, {"image_url", {{"url", url}}}};
}

Attachment read_part(const base::Json& part) {
  const std::string type = part.at("type");
  if (type == "input_audio") {
    return {Medium::kSound, part.at(type).at("format"), part.at(type).at("data"), kSavedName};
  }
  if (type != "image_url") base::fail("a message has a part of the type '{:.40}'", type);
  const std::string url = part.at(type).at("url");
  const std::size_t format_end = url.find(kBeforeData);
  if (!url.starts_with(kBeforeFormat) || format_end == std::string::npos) {
    base::fail("an image is '{:.40}', and not a data: URL in base64", url);
  }
  return {Medium::kImage, url.substr(kBeforeFormat.size(), format_end - kBeforeFormat.size()),
          url.substr(format_end + kBeforeData.size()), kSavedName};
}

}  // namespace

base::Json message_to_json(const ChatMessage& message) {
  base::Json json = {{"role", message.role}, {"content", message.content}};
  if (!message.reasoning.empty()) json["reasoning_content"] = message.reasoning;
  if (message.attachments.empty()) return json;
  base::Json& parts = json["content"] = base::Json::array();
  for (const Attachment& attachment : message.attachments) parts.push_back(write_part(attachment));
  if (!message.content.empty()) parts.push_back({{"type", "text"}, {"text", message.content}});
  return json;
}

ChatMessage message_from_json(const base::Json& json) {
  ChatMessage message{.role = json.at("role"), .reasoning = json.value("reasoning_content", "")};
  const base::Json& content = json.at("content");
  if (!content.is_array()) {
    content.get_to(message.content);
    return message;
  }
  for (const base::Json& part : content) {
    if (part.at("type") == "text") {
      message.content += part.at("text").get<std::string>();
    } else {
      message.attachments.push_back(read_part(part));
    }
  }
  return message;
}

}  // namespace larder::cli
