// A conversation as turns whose texts know their origins, in the order in which a model needs them.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "services/gateway/chat/abilities.h"
#include "services/gateway/chat/parts.h"

namespace larder::gateway::chat {

class MediaParts;
class ToolList;

struct ToolCall {
  jinja::Text id;
  jinja::Text name;
  jinja::Value arguments;  // a dict, or else a string
};

struct Turn {
  enum class Role { kSystem, kUser, kAssistant, kTool };

  Role role = Role::kUser;
  jinja::Text text;
  std::optional<std::string> name;

  std::optional<jinja::Text> reasoning;
  std::vector<ToolCall> calls;

  std::string call_id;
  bool answers_call = false;
  std::vector<std::string> loaded_tools;  // that the template shows in place of the text
};

// Each turn with calls is followed at once by one result for each, in the calls' order. Only the
// last turn of a conversation that asks for no answer may go without.
std::vector<Turn> read_turns(const Variant& variant, const RenderInput& input, ToolList& tools,
                             Parts& parts, MediaParts& media);

// Rewrites those turns as ones that the template shows.
std::vector<Turn> fit_turns(const Variant& variant, std::vector<Turn> turns);

// Null if there is none.
const nlohmann::ordered_json& member(const nlohmann::ordered_json& object, const char* key);
// Empty if there is none, or it is no string.
std::string text_member(const nlohmann::ordered_json& object, const char* key);
// Appends a paragraph.
void join(jinja::Text& text, const jinja::Text& more);

}  // namespace larder::gateway::chat
