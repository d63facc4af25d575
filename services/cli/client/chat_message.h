// A chat's message, and its form in OpenAI's JSON, which requests and sessions share.
#pragma once

#include <string>
#include <vector>

#include "services/cli/client/attachment.h"
#include "shared/base/json.h"

namespace larder::cli {

struct ChatMessage {
  std::string role;
  std::string content;
  std::string reasoning;
  std::vector<Attachment> attachments;
};

// Without attachments, `content` is a string. With them it is a list of parts, and the text is
// last, so that another question about the same image finds it in the prefix cache.
base::Json message_to_json(const ChatMessage& message);

// Throws an Error or one of Json's exceptions for what message_to_json cannot have given.
ChatMessage message_from_json(const base::Json& json);

}  // namespace larder::cli
