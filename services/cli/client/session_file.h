// A conversation on disk: {"version": 1, "messages": [...]}, with OpenAI's messages; version 2 if
// any has attachments. The file is whole at any instant, and only its owner may read it. Each Error
// names it. The verb's main thread owns it.
#pragma once

#include <filesystem>
#include <optional>

#include "services/cli/client/chat_message.h"
#include "shared/base/file_lock.h"

namespace larder::cli {

// The sole right to one file, by whichever path it is named.
class SessionFile {
 public:
  // Throws if another process has it.
  explicit SessionFile(std::filesystem::path path);
  SessionFile(const SessionFile&) = delete;
  SessionFile& operator=(const SessionFile&) = delete;
  ~SessionFile();

  // Empty if the file is missing, or has no bytes.
  std::vector<ChatMessage> read() const;
  void write(const std::vector<ChatMessage>& messages) const;

  // For chat.json, to the first of chat.1.json, chat.2.json, ... that is free. Returns that one.
  std::filesystem::path write_copy(const std::vector<ChatMessage>& messages) const;

 private:
  std::filesystem::path path_;
  std::filesystem::path lock_path_;  // beside the file, which each write replaces
  std::optional<base::FileLock> lock_;
};

}  // namespace larder::cli
