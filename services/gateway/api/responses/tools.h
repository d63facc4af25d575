// The Responses protocol's kinds of tool, each as a function for the model.
#pragma once

#include <map>

#include "services/gateway/api/chat.h"

namespace larder::gateway::responses {

// What a call of a function is to the client.
struct Tool {
  enum class Kind : std::uint8_t { kFunction, kCustom, kSearch };

  Kind kind = Kind::kFunction;
  std::string name;
  std::string space;  // its namespace, if it has one
};
// By the name that the model sees.
using Tools = std::map<std::string, Tool>;

inline constexpr std::string_view kSearchName = "tool_search";

// The name that the model sees, of a call or a tool_choice.
std::string model_name(const api::Field& call);

// Adds those that are not known yet to both. Returns the names of all in the list.
std::vector<std::string> add_tools(const api::Field& list, api::Chat& chat, Tools& tools);

void read_tool_choice(const api::Field& choice, api::Chat& chat);

}  // namespace larder::gateway::responses
