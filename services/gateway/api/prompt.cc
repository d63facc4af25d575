#include "services/gateway/api/prompt.h"

#include <algorithm>

#include "shared/base/spelling.h"

namespace larder::gateway::api {
namespace {

using chat::Opening;
using chat::OutputFormat;
using generation::RequestError;

constexpr std::size_t kNowhere = std::string::npos;
constexpr std::string_view kSpace = " \t\r\n";

// What the assistant has written of the message from which its answer goes on.
struct Begun {
  std::optional<std::string> reasoning;
  std::optional<std::string> text;  // absent while the reasoning is open
  bool has_own_spaces = false;      // around the markers, since it was written with them
};

std::map<std::string, std::string> special_tokens(const text::NamedTokens& named) {
  std::map<std::string, std::string> tokens;
  if (named.bos) tokens["bos_token"] = named.bos->text;
  if (named.eos) tokens["eos_token"] = named.eos->text;
  if (named.unk) tokens["unk_token"] = named.unk->text;
  if (named.pad) tokens["pad_token"] = named.pad->text;
  return tokens;
}

// Claude Code puts a line first that changes with every request, and would spoil every prefix.
void drop_billing_line(Json& messages) {
  if (messages.empty() || messages[0]["role"] != "system" || !messages[0]["content"].is_string())
    return;
  auto& text = messages[0]["content"].get_ref<std::string&>();
  if (!text.starts_with("x-anthropic-billing-header")) return;
  text.erase(0, std::min(text.find('\n'), text.size() - 1) + 1);
  if (text.empty() && messages.size() > 1) messages.erase(0);
}

Begun read_begun(const OutputFormat& format, const Json& message) {
  const auto refusal = [](std::string_view what) {
    return RequestError(400, fmt::format("the answer cannot go on from {}", what), "messages");
  };
  if (message.contains("tool_calls")) throw refusal("a last message that has 'tool_calls'");
  if (message["content"].is_array()) throw refusal("a last message that has an image or a sound");
  const std::string text = message.value("content", "");
  const std::string reasoning = message.value("reasoning_content", "");
  if (format.think_open.empty()) {
    if (text.empty() && !reasoning.empty()) {
      throw refusal("the last message's reasoning, for which the chat template has no markers");
    }
    return {.text = text};
  }
  if (!reasoning.empty()) return {reasoning, text.empty() ? std::nullopt : std::optional(text)};
  if (!base::trim(text).starts_with(format.think_open)) return {.text = text};
  const std::size_t begin = text.find(format.think_open) + format.think_open.size();
  const std::size_t close = text.find(format.think_close, begin);
  Begun begun{.reasoning = text.substr(begin, close - begin), .has_own_spaces = true};
  if (close != kNowhere) begun.text = text.substr(close + format.think_close.size());
  return begun;
}

// Where the template's own text ends in this marker and white space, or kNowhere.
std::size_t find_at_end(const text::MarkedText& prompt, std::string_view marker,
                        std::size_t end = kNowhere) {
  std::string_view text = std::string_view(prompt.text).substr(0, end);
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  if (marker.empty() || !text.ends_with(marker)) return kNowhere;
  const std::size_t at = text.size() - marker.size();
  return prompt.from_request.empty() || prompt.from_request.back().end <= at ? at : kNowhere;
}

void append_request(text::MarkedText& prompt, std::string_view text) {
  if (text.empty()) return;
  prompt.from_request.push_back({prompt.text.size(), prompt.text.size() + text.size()});
  prompt.text += text;
}

// There is one block, whether the template has opened one, closed an empty one, or done neither.
void append_reasoning(const chat::ChatTemplate& chat_template, const Begun& begun,
                      text::MarkedText& prompt) {
  const OutputFormat& format = chat_template.format();
  const chat::ReasoningLayout layout =
      begun.has_own_spaces ? chat::ReasoningLayout() : chat_template.reasoning_layout();
  const std::size_t close =
      format.has_headers() ? kNowhere : find_at_end(prompt, format.think_close);
  const std::size_t open = find_at_end(prompt, format.think_open, close);
  prompt.text.resize(std::min({open, close, prompt.text.size()}));
  prompt.text.append(format.think_open).append(layout.after_open);
  append_request(prompt, *begun.reasoning);
  if (!begun.text) return;
  prompt.text.append(layout.before_close).append(format.think_close).append(layout.after_close);
  prompt.text.append(format.message_open);
}

chat::RenderedPrompt render_messages(const generation::Model& model, const Chat& chat) {
  const bool shows_tools = !chat.tools.empty() && chat.choice != Chat::Choice::kNone;
  try {
    return model.chat_template->render_adapted(
        {.messages = &chat.messages,
         .tools = shows_tools ? &chat.tools : nullptr,
         .kwargs = &chat.variables,
         .add_generation_prompt = chat.add_generation_prompt || chat.continues,
         .special_tokens = special_tokens(model.tokenizer.named()),
         .keeps_reasoning = chat.keeps_reasoning,
         .chosen_tool = chat.chosen});
  } catch (const chat::PartLeftOut& error) {
    throw RequestError(400, error.what(), error.field);
  } catch (const chat::TemplateError& error) {
    throw RequestError(
        400, fmt::format("the model's chat template refused the messages: {}", error.what()),
        "messages");
  }
}

Prompt render_continued(const generation::Model& model, Chat& chat) {
  const OutputFormat& format = model.format();
  const Begun begun = read_begun(format, chat.messages.back());
  chat.messages.erase(chat.messages.size() - 1);
  if (begun.reasoning) {
    chat.variables["enable_thinking"] = chat.variables["thinking"] = true;
    if (chat.variables.value("reasoning_effort", Json()) == "none") {
      chat.variables.erase("reasoning_effort");
    }
  }
  chat::RenderedPrompt prompt = render_messages(model, chat);
  if (begun.reasoning) {
    append_reasoning(*model.chat_template, begun, prompt);
  } else if (find_at_end(prompt, format.think_open) != kNowhere) {
    prompt.text += format.think_close;
  }
  if (!begun.text) return {std::move(prompt), Opening::kReasoning};
  prompt.text += format.answer_open;
  append_request(prompt, *begun.text);
  return {std::move(prompt), Opening::kAnswer};
}

}  // namespace

Prompt render(const generation::Model& model, Chat& chat) {
  require_task(model, families::Task::kGeneration);
  chat.add_defaults(model);
  if (!model.chat_template) {
    throw RequestError(
        400, model.why_no_chat + "; start with --chat-template FILE, or use /v1/completions",
        "messages");
  }
  chat.attachments.check();
  drop_billing_line(chat.messages);
  if (chat.continues) return render_continued(model, chat);
  chat::RenderedPrompt prompt = render_messages(model, chat);
  const bool reasons = find_at_end(prompt, model.format().think_open) != kNowhere;
  return {std::move(prompt), reasons ? Opening::kReasoning : Opening::kTurn};
}

}  // namespace larder::gateway::api
