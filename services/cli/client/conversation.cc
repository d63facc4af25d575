#include "services/cli/client/conversation.h"

#include <algorithm>

#include "services/cli/client/session_file.h"
#include "services/cli/supervisor/claim.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/progress.h"
#include "shared/base/settings_flags.h"
#include "shared/base/settings_table.h"

namespace larder::cli {
namespace {

void end_line(const ChatMessage& answer) {
  if (answer.content.empty() && !answer.reasoning.empty()) print_note("");
  if (!answer.content.empty() && !answer.content.ends_with('\n')) print_result("\n");
}

// A system prompt that is given replaces the saved one.
ChatRequest resume(const ConversationOptions& options) {
  ChatRequest request = options.request;
  if (options.session.empty()) return request;
  if (std::filesystem::exists(options.session)) {
    for (ChatMessage& message : read_session(options.session)) {
      if (message.role != "system" || options.request.messages.empty())
        request.messages.push_back(std::move(message));
    }
    print_note(
        fmt::format("(resuming {} messages from {})", request.messages.size(), options.session));
  }
  write_session(options.session, request.messages);  // to find out now whether that can be done
  return request;
}

// They go with each request, so that they hold in an instance that is already running too.
std::vector<std::string> request_fields(const base::Settings& settings) {
  std::vector<std::string> fields;
  for (const base::Setting& setting : base::settings_table()) {
    const std::string value = setting.print(settings);
    if (!setting.is_request_field || value == setting.print(base::Settings())) continue;
    std::string name(setting.name);
    std::ranges::replace(name, '-', '_');
    // A name is one plain word, and any other value is JSON already.
    fields.push_back(
        fmt::format(R"("{0}":{2}{1}{2})", name, value, setting.value_name == "NAME" ? "\"" : ""));
  }
  return fields;
}

}  // namespace

std::optional<ConversationOptions> parse_conversation_options(base::Command command,
                                                              base::Arguments arguments) {
  ConversationOptions options;
  ChatRequest& request = options.request;
  using Text = const std::string&;
  command.options = {
      {"-p,--prompt", "TEXT", "What to ask", [&](Text text) { options.prompt = text; }},
      {"--system-prompt", "TEXT", "The system message",
       [&](Text text) { request.messages.push_back({"system", text}); }},
      {"--session", "FILE", "Where the conversation is saved, and resumed from",
       [&](Text text) { options.session = text; }},
      {"--url", "URL", "Without a model, the gateway to talk to [that of --instance]",
       [&](Text text) { options.url = text; }},
  };
  const auto settings =
      base::parse_settings(std::move(command), arguments,
                           [](std::string_view name) { return name != "host" && name != "port"; });
  if (!settings) return std::nullopt;
  if (!settings->model.empty() && !options.url.empty()) {
    base::fail<base::UsageError>("give a model or --url, not both");
  }
  request.fields = request_fields(*settings);
  const base::Settings plain{.instance = settings->instance, .log_level = settings->log_level};
  if (settings->model.empty() &&
      base::settings_arguments(*settings).size() >
          base::settings_arguments(plain).size() + request.fields.size()) {
    print_note("larder: with no model given, the running instance keeps its own settings");
  }
  options.settings = *settings;
  return options;
}

Conversation::Conversation(const ConversationOptions& options)
    : session_(options.session),
      has_limit_(options.settings.max_tokens.has_value()),
      request_(resume(options)),
      gateway_(connect(options)) {}

GatewayClient Conversation::connect(const ConversationOptions& options) {
  const base::Settings& settings = options.settings;
  if (!options.url.empty()) return {options.url, settings.first_api_key()};
  if (settings.model.empty()) {
    return {find_gateway(base::Instance(settings.instance)), settings.first_api_key()};
  }
  private_instance_.emplace(settings);
  return {private_instance_->url(), private_instance_->api_key()};
}

Timings Conversation::print_answer(ChatMessage& answer) const {
  Progress progress("reading the prompt", Progress::Unit::kTokens);
  const auto on_progress = [&](std::uint64_t processed, std::uint64_t total) {
    if (answer.content.empty() && answer.reasoning.empty()) progress.show(processed, total);
  };
  const auto on_text = [&](const std::string& text) {
    progress.erase();
    if (answer.content.empty() && !answer.reasoning.empty()) print_note("\n");
    answer.content += text;
    print_result(text);
  };
  const auto on_reasoning = [&](const std::string& text) {
    progress.erase();
    answer.reasoning += text;
    print_aside(text);
  };
  return gateway_.chat(request_, {on_progress, on_text, on_reasoning});
}

void Conversation::save() const {
  if (!session_.empty()) write_session(session_, request_.messages);
}

void Conversation::ask(const std::string& question) {
  request_.messages.push_back({"user", question});
  ChatMessage answer{"assistant"};
  Timings timings;
  try {
    timings = print_answer(answer);
  } catch (const std::exception&) {
    if (answer.content.empty()) {
      request_.messages.pop_back();
    } else {
      request_.messages.push_back(answer);
    }
    end_line(answer);
    save();
    throw;
  }
  request_.messages.push_back(answer);
  end_line(answer);
  save();
  if (timings.cut_short && !has_limit_)
    print_note("(the context is full, or the instance's max-tokens is reached)");
  const std::optional<wire::LoaderStatus> loader = gateway_.status().loader;
  print_note(format_statistics(timings, loader ? loader->memory_bytes : 0));
}

void Conversation::clear() {
  std::erase_if(request_.messages,
                [](const ChatMessage& message) { return message.role != "system"; });
  save();
}

std::string format_statistics(const Timings& timings, std::uint64_t memory_bytes) {
  std::string line = fmt::format("{} token{}", timings.tokens, timings.tokens == 1 ? "" : "s");
  if (timings.tokens_per_second > 0)
    line += fmt::format(" · {:.1f} tok/s", timings.tokens_per_second);
  if (timings.drafted > 0)
    line += fmt::format(" · {}% of drafts accepted", timings.accepted * 100 / timings.drafted);
  if (const std::uint64_t lookups = timings.hits + timings.misses; lookups > 0) {
    line += fmt::format(" · {}% cache hits", timings.hits * 100 / lookups);
  }
  if (memory_bytes > 0) line += " · " + base::format_bytes(memory_bytes);
  return line;
}

}  // namespace larder::cli
