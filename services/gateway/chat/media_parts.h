// Images and sounds on their way through a chat template. In a turn's text each is one character
// with an origin of its own, so it keeps its place however turns are joined or moved. One request
// owns it, and one thread at a time uses it.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "services/gateway/chat/jinja/value.h"
#include "services/gateway/chat/turns.h"

namespace larder::gateway::chat {

class MediaParts {
 public:
  MediaParts(const Variant& variant, Parts& parts) : variant_(variant), parts_(parts) {}

  // The content of message `index`, which is borrowed: a string, or a list of parts.
  jinja::Text read(Parts::Kind kind, std::size_t index, const nlohmann::ordered_json& content);

  // Takes the order of the files from the turns that the template is about to get.
  void note_order(const std::vector<Turn>& turns);

  // A message's content for the template: a list of parts where it writes their markers itself.
  jinja::Value content_of(Turn::Role role, jinja::Text text) const;

  // Writes the markers that the template was not asked for, and finds them all. Throws PartLeftOut
  // unless there is one for each file.
  RenderedPrompt finish(jinja::Text prompt) const;

 private:
  struct File {
    Medium medium;
    std::size_t number;
  };

  bool is_listed(Turn::Role role, jinja::Origin origin) const;

  const Variant& variant_;
  Parts& parts_;
  std::map<jinja::Origin, File> files_;
  std::vector<jinja::Origin> gaps_;  // of what stands between two parts, ascending
  std::vector<File> order_;
};

}  // namespace larder::gateway::chat
