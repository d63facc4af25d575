// What a template can show. probe() finds it out, and adapt_and_render() fits a conversation to it.
// With the defaults, a conversation reaches the template much as it came.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "services/gateway/chat/chat_template.h"
#include "services/gateway/chat/jinja/template.h"

namespace larder::gateway::chat {

// Each comment says what is done instead when the ability is missing.
struct Abilities {
  enum class Calls { kObjectArguments, kTextArguments, kNever };  // the last: written into the text
  enum class CallText {
    kBeside,
    kSpliced,  // put into the rendered prompt, before the call
    kOwnTurn,
  };
  struct Switch {
    std::string_view name;
    bool value = false;
  };

  // A template's own variable in the place of enable_thinking, with its values as JSON.
  struct ThinkingSwitch {
    std::string_view sign;  // in the template
    std::string_view name, on, off;
  };

  bool string_content = true;  // a text is a list of one part
  // Whether it writes the marker of an image or a sound, by the medium and the role. If not,
  // Markers::part is put into the text.
  std::array<std::array<bool, 4>, kMedia> media_parts{};

  bool system = true;       // it starts the user's turn
  bool late_system = true;  // it joins the turn before it, or becomes the user's

  bool two_users = true;          // they are joined
  bool two_answers = true;        // they are joined
  bool empty_answer = true;       // it holds scaffolding
  bool answer_first = true;       // an empty turn of the user's goes before it
  bool no_user = true;            // likewise, before a call that no user asked for
  bool user_after_result = true;  // an empty answer goes between them
  bool user_in_loop = true;       // since one changes the earlier prompt, a note joins the result

  bool tools = true;                 // they are written into the system message
  bool tools_without_system = true;  // an empty system message goes first
  bool bare_tools = true;            // a missing type, description or schema is filled in
  bool any_schema = true;            // keywords get the types that templates assume
  bool equal_questions = true;       // they are numbered, or each would get the tools
  bool tool_references = false;      // a loaded tool's schema is written into the result

  Calls calls = Calls::kObjectArguments;
  CallText call_text = CallText::kBeside;
  bool empty_call_text = true;  // the content is none
  bool several_calls = true;    // each gets a turn, with its result
  bool any_arguments = true;    // text that is no JSON object becomes {"arguments": text}
  bool any_id = true;           // it is hashed to nine letters
  bool results = true;          // they become the user's text
  bool result_names = true;     // none is added, since it would replace the role
  bool lone_results = true;     // a result that answers no call becomes a note

  std::optional<Switch> keeps_reasoning;
  std::optional<ThinkingSwitch> thinking;
  std::vector<std::string_view> refused_efforts;
  ReasoningLayout reasoning_layout;
};

// The protocols' efforts and Hunyuan's, and a word that stands for all others.
inline constexpr std::string_view kEfforts[] = {"none", "minimal", "low", "medium",
                                                "high", "xhigh",   "max", "no_think"};
inline constexpr std::string_view kUnknownEffort = "unknown";

// The template that serves requests with tools, or those without.
struct Variant {
  std::string source;
  jinja::Template compiled;
  OutputFormat format;
  MediaMarkers markers;
  Abilities can;
};

}  // namespace larder::gateway::chat
