#include "services/gateway/api/prompt.h"

#include <algorithm>

#include "shared/base/spelling.h"

namespace larder::gateway::api {
namespace {

using generation::RequestError;

std::map<std::string, std::string> special_tokens(const text::NamedTokens& named) {
  std::map<std::string, std::string> tokens;
  if (named.bos) tokens["bos_token"] = named.bos->text;
  if (named.eos) tokens["eos_token"] = named.eos->text;
  if (named.unk) tokens["unk_token"] = named.unk->text;
  if (named.pad) tokens["pad_token"] = named.pad->text;
  return tokens;
}

// Some templates take a system message only at the start, and some want turns to alternate.
nlohmann::ordered_json late_system_as_user(const nlohmann::ordered_json& messages) {
  auto folded = nlohmann::ordered_json::array();
  for (nlohmann::ordered_json message : messages) {
    const std::string before = folded.empty() ? "" : folded.back()["role"].get<std::string>();
    if (message["role"] == "system" && !before.empty() && before != "system") {
      message["role"] = "user";
    }
    if (message["role"] == before && (before == "user" || before == "system")) {
      folded.back()["content"].get_ref<std::string&>() +=
          "\n\n" + message["content"].get<std::string>();
    } else {
      folded.push_back(std::move(message));
    }
  }
  return folded;
}

// Qwen3.8's template refuses the efforts that most clients send. Its own default is its highest.
nlohmann::ordered_json with_usual_effort(nlohmann::ordered_json variables) {
  if (variables["reasoning_effort"] == "minimal") {
    variables["reasoning_effort"] = "low";
  } else {
    variables.erase("reasoning_effort");
  }
  return variables;
}

// The protocols let a tool go without, and gpt-oss's template does not.
nlohmann::ordered_json with_descriptions(nlohmann::ordered_json tools) {
  for (auto& tool : tools) {
    if (tool.contains("function") && tool["function"].is_object() &&
        tool["function"]["description"].is_null())
      tool["function"]["description"] = "";
  }
  return tools;
}

// What a template takes is rendered as it was given.
text::MarkedText render_leniently(const chat::ChatTemplate& chat_template,
                                  chat::RenderInput input) {
  try {
    return chat_template.render(input);
  } catch (const chat::ConversationRefused& refusal) {
    if (std::string_view(refusal.what()).find("effort") != std::string_view::npos &&
        input.kwargs != nullptr && input.kwargs->contains("reasoning_effort")) {
      const auto variables = with_usual_effort(*input.kwargs);
      input.kwargs = &variables;
      return render_leniently(chat_template, std::move(input));
    }
    const auto folded = late_system_as_user(*input.messages);
    input.messages = &folded;
    return chat_template.render(input);
  } catch (const chat::TemplateError&) {
    if (input.tools == nullptr) throw;
    const auto described = with_descriptions(*input.tools);
    input.tools = &described;
    return chat_template.render(input);
  }
}

// Claude Code puts a line first that changes with every request, and would spoil every prefix.
void drop_billing_line(Json& messages) {
  if (messages.empty() || messages[0]["role"] != "system") return;
  auto& text = messages[0]["content"].get_ref<std::string&>();
  if (!text.starts_with("x-anthropic-billing-header")) return;
  text.erase(0, std::min(text.find('\n'), text.size() - 1) + 1);
  if (text.empty() && messages.size() > 1) messages.erase(0);
}

// Templates differ in what they call it. gpt-oss's refuses it beside both text and calls.
void spread_reasoning(Json& message) {
  if (!message.contains("reasoning_content")) return;
  const Json reasoning = message["reasoning_content"];
  message["reasoning"] = reasoning;
  if (message["content"] == "" || !message.contains("tool_calls")) message["thinking"] = reasoning;
}

bool ends_in_reasoning(const chat::OutputFormat& format, std::string_view prompt) {
  return !format.think_open.empty() && base::trim(prompt).ends_with(format.think_open);
}

text::MarkedText render_chat(const generation::Model& model, chat::RenderInput input) {
  if (!model.chat_template) {
    throw RequestError(400, model.why_no_chat + "; use /v1/completions", "messages");
  }
  input.special_tokens = special_tokens(model.tokenizer.named());
  try {
    return render_leniently(*model.chat_template, std::move(input));
  } catch (const chat::TemplateError& error) {
    throw RequestError(
        400, fmt::format("the model's chat template refused the messages: {}", error.what()),
        "messages");
  }
}

}  // namespace

Prompt render(const generation::Model& model, Chat& chat) {
  drop_billing_line(chat.messages);
  std::string begun;
  if (chat.continues) {
    begun = chat.messages.back()["content"];
    chat.messages.erase(chat.messages.size() - 1);
  }
  for (Json& message : chat.messages) spread_reasoning(message);
  const bool shows_tools = !chat.tools.empty() && chat.choice != Chat::Choice::kNone;
  text::MarkedText prompt =
      render_chat(model, {.messages = &chat.messages,
                          .tools = shows_tools ? &chat.tools : nullptr,
                          .kwargs = &chat.variables,
                          .add_generation_prompt = chat.add_generation_prompt || chat.continues});
  if (!chat.continues) {
    const bool reasons = ends_in_reasoning(model.format(), prompt.text);
    return {std::move(prompt), reasons ? chat::Opening::kReasoning : chat::Opening::kTurn};
  }
  if (ends_in_reasoning(model.format(), prompt.text)) prompt.text += model.format().think_close;
  prompt.text += model.format().answer_open;
  if (!begun.empty())
    prompt.from_request.push_back({prompt.text.size(), prompt.text.size() + begun.size()});
  prompt.text += begun;
  return {std::move(prompt), chat::Opening::kAnswer};
}

}  // namespace larder::gateway::api
