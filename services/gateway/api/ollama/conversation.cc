#include "services/gateway/api/ollama/conversation.h"

#include <algorithm>
#include <deque>

namespace larder::gateway::ollama {
namespace {

using api::Chat;
using api::Field;
using api::Json;

// Ollama's clients send a sound as one of the images. Bytes 9 to 11 of a WAV file are "AVE".
chat::Medium medium_of_base64(std::string_view data) {
  return data.starts_with("UklGR") && data.size() >= 16 && data.substr(12, 4) == "QVZF"
             ? chat::kSound
             : chat::kImage;
}

// The images come before the text.
Json read_content(const Field& text, const Field& images, bool is_result, const Chat& chat) {
  const std::string_view words = text.text().value_or("");
  if (images.list_size() == 0) return words;
  Json parts = Json::array();
  for (const Field& image : images.items()) {
    const chat::Medium medium = medium_of_base64(*image.text());
    parts.push_back(is_result && !chat.attachments.takes(medium)
                        ? api::text_part("[left out: only text can be read]")
                        : chat.attachments.read(image, medium, is_result));
  }
  if (!words.empty()) parts.push_back(api::text_part(words));
  api::finish_content(parts);
  return parts;
}

// Most clients give a call no id, and name its function in the result, if anything. Ids are then
// counted from the conversation's start, so that they stay the same as it grows.
class Calls {
 public:
  void begin_turn() { unanswered_.clear(); }

  Json read_call(const Field& field, api::JsonParser& parser) {
    const Field function = field["function"].required(), arguments = function["arguments"];
    Call call{std::string(field["id"].text().value_or("")),
              std::string(*function["name"].required().text())};
    ++count_;
    if (call.id.empty()) call.id = fmt::format("call{:05}", count_);
    Json read = {{"id", call.id}, {"type", "function"}, {"function", {{"name", call.name}}}};
    read["function"]["arguments"] = arguments.is_text()
                                        ? api::read_arguments(*arguments.text(), parser)
                                    : arguments ? *arguments.object().json()
                                                : Json::object();
    unanswered_.push_back(std::move(call));
    return read;
  }

  void answer(const Field& field, Json& message) {
    Call named{std::string(field["tool_call_id"].text().value_or("")),
               std::string(field["tool_name"].text().value_or(""))};
    auto call = std::ranges::find(unanswered_, named.id, &Call::id);
    if (call == unanswered_.end()) call = std::ranges::find(unanswered_, named.name, &Call::name);
    if (call == unanswered_.end() && named.name.empty()) call = unanswered_.begin();
    if (call != unanswered_.end()) {
      named = std::move(*call);
      unanswered_.erase(call);
    }
    if (!named.name.empty()) message["name"] = named.name;
    if (!named.id.empty()) message["tool_call_id"] = named.id;
  }

 private:
  struct Call {
    std::string id;
    std::string name;
  };

  std::deque<Call> unanswered_;
  std::size_t count_ = 0;
};

void read_messages(const api::Call& call, Chat& chat) {
  Calls calls;
  for (const Field& field : call.body["messages"].items()) {
    const std::string role = http::lower_case(*field["role"].required().text());
    if (role != "system" && role != "user" && role != "assistant" && role != "tool")
      field["role"].refuse("must be system, user, assistant or tool");
    Json message = {{"role", role}};
    message["content"] = read_content(field["content"], field["images"], role == "tool", chat);
    if (role == "tool") calls.answer(field, message);
    if (role == "assistant") calls.begin_turn();
    if (const auto thinking = field["thinking"].text().value_or(""); !thinking.empty())
      message["reasoning_content"] = thinking;
    for (const Field& made : field["tool_calls"].items())
      message["tool_calls"].push_back(calls.read_call(made, call.parser));
    chat.messages.push_back(std::move(message));
  }
}

Chat begin(const api::Call& call) {
  Chat chat = api::begin_chat(call);
  chat.format = read_shape(call.body);
  const Field think = call.body["think"];
  if (!think) return chat;
  if (think.is_text()) {
    const std::string_view level = *think.text();
    if (level != "low" && level != "medium" && level != "high" && level != "max")
      think.refuse("must be true, false, low, medium, high or max");
    chat.set_effort(think);
  } else {
    chat.set_thinking(*think.flag());
  }
  // Clients know this refusal by its last words, which are Ollama's.
  if (*think.json() != false && call.model.format().think_open.empty())
    think.refuse(fmt::format("is set, but {} does not support thinking", call.model.name));
  return chat;
}

}  // namespace

std::optional<grammar::Shape> read_shape(const Field& body) {
  const Field format = body["format"];
  if (!format || *format.json() == "") return std::nullopt;
  if (*format.json() == "json") return api::any_object(format);
  if (!format.json()->is_object()) format.refuse("must be \"json\" or a JSON schema");
  return grammar::Shape{format.name(), format.json()};
}

Chat read_chat(const api::Call& call) {
  Chat chat = begin(call);
  read_messages(call, chat);
  for (const Field& tool : call.body["tools"].items()) {
    const Field function = tool["function"].required();
    chat.add_tool(function, "parameters", std::string(*function["name"].required().text()));
  }
  const Json& last = chat.messages.back();
  chat.continues = last["role"] == "assistant" && !last.contains("tool_calls");
  return chat;
}

Chat read_single_turn(const api::Call& call) {
  const Field& body = call.body;
  Chat chat = begin(call);
  if (const auto system = body["system"].text().value_or(""); !system.empty())
    chat.messages.push_back({{"role", "system"}, {"content", system}});
  Json message = {{"role", "user"}};
  message["content"] = read_content(body["prompt"], body["images"], false, chat);
  chat.messages.push_back(std::move(message));
  return chat;
}

}  // namespace larder::gateway::ollama
