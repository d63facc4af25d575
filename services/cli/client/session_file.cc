#include "services/cli/client/session_file.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "shared/base/error.h"
#include "shared/base/json.h"
#include "shared/base/write_file.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

// A session is written in the oldest version that holds it, so that earlier releases read it too.
constexpr int kTextVersion = 1;
constexpr int kAttachmentsVersion = 2;

std::vector<ChatMessage> read_session(const fs::path& path) {
  const base::Json session = base::read_json(path);
  try {
    if (const base::Json& version = session.at("version");
        version != kTextVersion && version != kAttachmentsVersion) {
      base::fail("it has version {}, and this program reads {} and {}", version.dump(),
                 kTextVersion, kAttachmentsVersion);
    }
    std::vector<ChatMessage> messages;
    for (const base::Json& message : session.at("messages"))
      messages.push_back(message_from_json(message));
    return messages;
  } catch (const base::Json::exception& error) {
    base::fail("{} is not a saved conversation: {}", path.string(), error.what());
  } catch (const base::Error& error) {
    base::fail("cannot resume {}: {}", path.string(), error.what());
  }
}

void write_session(const fs::path& path, const std::vector<ChatMessage>& messages) {
  base::Json session = {{"version", kTextVersion}, {"messages", base::Json::array()}};
  for (const ChatMessage& message : messages) {
    session["messages"].push_back(message_to_json(message));
    if (!message.attachments.empty()) session["version"] = kAttachmentsVersion;
  }
  base::replace_file(path, base::dump_json(session, 2) + "\n", base::Readers::kOwner);
}

fs::path lock_path_of(const fs::path& path) {
  const fs::path file = fs::weakly_canonical(fs::absolute(path));
  if (!file.has_filename() || (fs::exists(file) && !fs::is_regular_file(file))) {
    base::fail("{} is not a plain file, which a session must be", path.string());
  }
  if (!fs::is_directory(file.parent_path())) {
    base::fail("cannot write {}: its folder does not exist", path.string());
  }
  return file.parent_path() / fmt::format(".{}.larder-lock", file.filename().string());
}

}  // namespace

SessionFile::SessionFile(fs::path path)
    : path_(std::move(path)),
      lock_path_(lock_path_of(path_)),
      lock_(base::FileLock::try_take(lock_path_)) {
  if (!lock_) {
    base::fail("another chat is using the session {}; leave that one, or name another file",
               path_.string());
  }
}

SessionFile::~SessionFile() { ::unlink(lock_path_.c_str()); }

std::vector<ChatMessage> SessionFile::read() const {
  if (!fs::exists(path_) || fs::is_empty(path_)) return {};
  return read_session(path_);
}

void SessionFile::write(const std::vector<ChatMessage>& messages) const {
  write_session(path_, messages);
}

fs::path SessionFile::write_copy(const std::vector<ChatMessage>& messages) const {
  for (int number = 1;; ++number) {
    fs::path copy = path_;
    copy.replace_extension(fmt::format("{}{}", number, path_.extension().string()));
    if (fs::exists(fs::symlink_status(copy))) continue;
    write_session(copy, messages);
    return copy;
  }
}

}  // namespace larder::cli
