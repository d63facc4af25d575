// The one conversation that every chat protocol translates to. It borrows from the body.
#pragma once

#include <nlohmann/json.hpp>

#include "services/gateway/api/attachments.h"
#include "services/gateway/api/format.h"
#include "services/gateway/api/route.h"

namespace larder::gateway::api {

struct Chat {
  enum class Choice { kAuto, kNone, kRequired };

  // From a string or a list of parts, as `messages` has it.
  Json read_content(const Field& content) const;
  // The same for a tool's result, with a note for each part that the model cannot take. It may
  // have asked for that itself, and a refusal would then fail every later turn too.
  Json read_result(const Field& content) const;
  Json read_result(std::span<const Field> parts) const;
  // Consecutive parts of the assistant's turn make one message.
  Json& assistant_turn();
  void add_reasoning(std::string_view text);
  void add_call(std::string_view id, std::string_view name, Json arguments);
  // For a protocol whose tools have another shape than OpenAI's chat gives them. `name` is the one
  // that the model sees.
  void add_tool(const Field& tool, std::string_view schema_key, std::string name);
  // A tool whose input is free text, as a function of one string. `syntax` may describe that.
  void add_custom_tool(std::string name, std::string_view description, const Field& syntax);
  void set_thinking(bool on);
  void set_effort(const Field& effort);
  // Where the request has left template variables open, the instance's settings fill them in.
  void add_defaults(const generation::Model& model);
  // From "auto", "none" or "required".
  void set_choice(const Field& field);
  // From whichever field of a completion's body gives one.
  void read_format(const Field& body) { format = api::read_format(body); }

  Attachments& attachments;
  // As in OpenAI's chat. A content is one string, unless it has images or sounds: then it is a list
  // of {"type": "text", "text"} and {"type": "image" or "audio", "file"}. A call's arguments are
  // parsed, or text if they are not JSON. A tool's result may have "tool_references": the names of
  // tools that it loads.
  Json messages = Json::array();
  // As in OpenAI's chat. One whose function has "defer_loading" is shown only where it is loaded.
  Json tools = Json::array();
  Json variables = Json::object();
  std::vector<grammar::Shape> functions;
  Choice choice = Choice::kAuto;
  std::string chosen;                // the one function that must be called
  std::vector<std::string> allowed;  // the only ones that may be, unless it is empty
  bool parallel = true;
  std::optional<grammar::Shape> format;  // named after its field
  bool thinks_unasked = true;            // if the template does, where no setting says otherwise
  bool keeps_reasoning = false;          // of earlier turns, where the template has a switch for it
  std::optional<std::uint32_t> reasoning_budget;  // tokens
  bool add_generation_prompt = true;
  bool continues = false;  // the answer goes on from the last message
};

// With the body's chat_template_kwargs.
Chat begin_chat(const Call& call);
grammar::Shape read_function(const Field& function, std::string_view schema_key);
// Whether a tool of this type runs at the API's provider. The model is not told of those.
bool is_hosted_tool(std::string_view type);
// A string, or a list of text parts, which are joined by newlines.
std::string read_text(const Field& content);
// Appends a content to another. `separator` goes between two texts.
void append_content(Json& content, Json more, std::string_view separator);
// The same for a part of one message's content. finish_content() then makes that a string again, if
// it is all text.
void append_part(Json& content, Json part);
void finish_content(Json& content);
Json text_part(std::string_view text);
// For a protocol that gives a call's arguments as an object: {} if they were cut off.
std::string arguments_object(std::string_view arguments);
// JSON text, as the object that templates want.
Json read_arguments(std::string_view arguments, JsonParser& parser);

}  // namespace larder::gateway::api
