// A model's own chat template, and what probing it has found. A ChatTemplate is immutable
// and cheap to copy, and any number of threads may render with it at once.
#pragma once

#include <array>
#include <chrono>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "services/gateway/chat/output_format.h"
#include "shared/base/error.h"
#include "shared/checkpoint/checkpoint.h"
#include "shared/media/recipe.h"
#include "shared/text/marked_text.h"

namespace larder::gateway::chat {

struct Variant;

// What a message may hold beside text. It is an index too.
enum Medium : std::uint8_t { kImage, kSound };
inline constexpr std::size_t kMedia = 2;
// The "type" of a part of a message's content, as transformers has it.
inline constexpr std::string_view kPartTypes[kMedia] = {"image", "audio"};
// Empty for a medium that the model does not take.
using MediaMarkers = std::array<larder::media::Markers, kMedia>;

struct PlacedMarker {
  std::size_t at = 0;    // in the prompt's text
  std::size_t file = 0;  // as the message's part has it
};

struct RenderedPrompt : text::MarkedText {
  std::vector<PlacedMarker> markers;  // one for each image and sound, ascending
};

// The template cannot be compiled, failed on this conversation or passed a limit. The message
// gives the template's line.
class TemplateError : public base::Error {
 public:
  using Error::Error;
};

// The template called raise_exception(), so the conversation is at fault. The message is the
// template's own.
class ConversationRefused : public TemplateError {
 public:
  using TemplateError::TemplateError;
};

// A part of the request would not reach the model. The message names it.
class PartLeftOut : public TemplateError {
 public:
  PartLeftOut(const std::string& message, const char* field)
      : TemplateError(message), field(field) {}

  const char* field;  // "messages" or "tools"
};

// The JSON is borrowed for the call, and a null pointer means absent. Every string in it counts as
// the request's text, keys too, but for a message's role when it is exactly one of the protocol's.
struct RenderInput {
  const nlohmann::ordered_json* messages = nullptr;
  const nlohmann::ordered_json* tools = nullptr;
  // An object of further variables. It cannot replace messages, tools or add_generation_prompt.
  const nlohmann::ordered_json* kwargs = nullptr;
  bool add_generation_prompt = true;
  std::map<std::string, std::string> special_tokens;  // "bos_token" -> "<s>"
  // For strftime_now(), which prints it in the local time zone.
  std::chrono::system_clock::time_point now = std::chrono::system_clock::now();
  // These two count only when the conversation is adapted.
  bool keeps_reasoning = false;  // of earlier turns, where the template has a switch for it
  std::string_view chosen_tool;  // is offered even if it is deferred
};

// The white space that the template puts inside and after a block of reasoning.
struct ReasoningLayout {
  std::string after_open, before_close, after_close;
};

class ChatTemplate {
 public:
  // `tool_use_source`, if given, serves the requests that have tools. Throws TemplateError.
  explicit ChatTemplate(std::string_view source,
                        const std::optional<std::string>& tool_use_source = std::nullopt,
                        const MediaMarkers& markers = {});

  // As transformers renders it. Throws ConversationRefused or TemplateError.
  text::MarkedText render(const RenderInput& input) const;
  // Adapts the conversation so that the template shows all of it, in its place. The messages and
  // tools are as api::Chat has them. Also throws PartLeftOut.
  RenderedPrompt render_adapted(const RenderInput& input) const;

  const OutputFormat& format() const;
  const ReasoningLayout& reasoning_layout() const;

 private:
  const Variant& variant_for(const RenderInput& input) const;

  std::shared_ptr<const Variant> without_tools_;
  std::shared_ptr<const Variant> with_tools_;
};

// The checkpoint's own template, or else its family's built-in one, if there is either. Throws an
// Error that names the file if its own is broken.
std::optional<ChatTemplate> find_chat_template(const checkpoint::Checkpoint& checkpoint,
                                               const MediaMarkers& markers = {});

}  // namespace larder::gateway::chat
