#include "services/cli/client/conversation.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <utility>

#include "services/cli/client/typed_paths.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/progress.h"
#include "shared/base/settings_flags.h"
#include "shared/base/settings_table.h"
#include "shared/base/spelling.h"
#include "shared/roster/roster.h"

namespace larder::cli {
namespace {

void end_line(const ChatMessage& answer) {
  if (answer.content.empty() && !answer.reasoning.empty()) print_note("");
  if (!answer.content.empty() && !answer.content.ends_with('\n')) print_result("\n");
}

// `context` is zero if it is not known.
std::string describe_cut(const Timings& timings, std::optional<std::uint32_t> max_tokens,
                         std::uint64_t context) {
  if (context > 0 && timings.prompt_tokens + timings.tokens >= context) {
    return fmt::format("the context of {} tokens is full; --context sets it", context);
  }
  if (timings.tokens == max_tokens) return fmt::format("-n allows {} tokens", *max_tokens);
  return fmt::format("the instance allows {} tokens; -n asks for more", timings.tokens);
}

// The words after the model are the question. A dash after them is standard input.
void take_words(ConversationOptions& options, std::vector<std::string> words) {
  options.names_input = !words.empty() && words.back() == "-";
  if (options.names_input) words.pop_back();
  const std::string question = fmt::format("{}", fmt::join(words, " "));
  if (question.empty()) return;
  if (options.prompt) {
    base::fail<base::UsageError>(
        "unexpected argument '{}'; with -p, put the whole question in quotes", question);
  }
  options.prompt = question;
}

void check_target(const ConversationOptions& options) {
  const std::string& model = options.settings.source.model;
  std::error_code too_long;
  if (!options.prompt && options.target.url.empty() && model.find(' ') != std::string::npos &&
      !std::filesystem::exists(model, too_long)) {
    base::fail<base::UsageError>(
        "the first argument is the model, and there is no file '{}'; a question comes after the "
        "model, or for a running instance after -p",
        model);
  }
}

// Whether the settings say how to run a model, beside what goes with each request.
bool has_server_settings(const ConversationOptions& options) {
  const base::Settings& settings = options.settings;
  if (!settings.models.empty()) return false;  // they are those of the server that runs
  base::Settings plain{.instance = settings.instance, .log_level = settings.log_level};
  plain.source.model = settings.source.model;
  return base::settings_arguments(settings).size() >
         base::settings_arguments(plain).size() + options.request.fields.size();
}

// A second copy of one of a running server's several models would only take its memory.
bool names_served_model(const ConversationOptions& options) {
  const std::string& model = options.settings.source.model;
  if (!options.target.url.empty()) return true;
  const base::Instance instance(options.settings.instance);
  if (model.empty() || has_server_settings(options) || !instance.any_service_runs()) return false;
  const std::optional<roster::Roster> roster = roster::read_roster(instance);
  if (!roster) return false;
  const roster::Entry* entry = roster::find_named(*roster, model);
  // A path here means those files, whatever the server has under that name.
  if (std::error_code none; std::filesystem::exists(model, none))
    return entry != nullptr && std::filesystem::equivalent(model, entry->card.path, none);
  return entry != nullptr || instance.name() != base::Settings().instance;
}

// As after `--image *.png`, which leaves all the files but the first among the question's words.
void refuse_stray_files(std::string_view flag, const std::optional<std::string>& paths,
                        const std::vector<std::string>& words) {
  if (!paths) return;
  const std::filesystem::path ending = std::filesystem::path(*paths).extension();
  for (const std::string& word : words) {
    std::error_code too_long;
    if (ending.empty() || std::filesystem::path(word).extension() != ending ||
        !std::filesystem::exists(word, too_long)) {
      continue;
    }
    base::fail<base::UsageError>("{0} takes one file; write {0} before '{1}' too", flag, word);
  }
}

// `paths` has a line for each.
void read_attachments(Medium medium, const std::optional<std::string>& paths,
                      std::vector<Attachment>& attachments) {
  if (!paths) return;
  for (const std::string_view path : base::split(*paths, "\n")) {
    if (path.empty()) base::fail<base::UsageError>("the {}'s file name is empty", noun_of(medium));
    attachments.push_back(read_attachment(medium, expand_path(path)));
  }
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
  std::vector<std::string> words;
  std::optional<std::string> images, sounds;
  using Text = const std::string&;
  command.options = {
      {"-p,--prompt", "TEXT", "What to ask", [&](Text text) { options.prompt = text; }},
      {.names = "text",
       .value_name = "TEXT",
       .help = "What to ask, in place of -p",
       .take = [&](Text word) { words.push_back(word); },
       .repeats = true},
      {.names = "--image",
       .value_name = "FILE",
       .help = "A JPEG, PNG, WebP or GIF image to ask about; may be repeated",
       .take = [&](Text paths) { images = paths; },
       .repeats = true},
      {.names = "--audio",
       .value_name = "FILE",
       .help = "A WAV, FLAC, MP3 or Ogg sound to ask about; may be repeated",
       .take = [&](Text paths) { sounds = paths; },
       .repeats = true},
      {"--system-prompt", "TEXT", "The system message",
       [&](Text text) { request.messages.push_back({"system", text}); }},
      {"--session", "FILE", "Where the conversation is saved, and resumed from",
       [&](Text text) { options.session = text; }},
  };
  options.target.add_options(command, "A running server to talk to");
  auto settings = base::parse_settings(std::move(command), arguments, [](std::string_view name) {
    return name != "host" && name != "port" && !name.starts_with("tls-");
  });
  if (!settings) return std::nullopt;
  if (settings->source.model == "-") words.push_back(std::exchange(settings->source.model, ""));
  refuse_stray_files("--image", images, words);
  refuse_stray_files("--audio", sounds, words);
  take_words(options, std::move(words));
  options.settings = *settings;
  check_target(options);
  read_attachments(Medium::kImage, images, options.attachments);
  read_attachments(Medium::kSound, sounds, options.attachments);
  request.fields = request_fields(*settings);
  if (names_served_model(options))
    options.served_model = std::exchange(options.settings.source.model, "");
  if (options.settings.source.model.empty() && has_server_settings(options)) {
    print_note("larder: the running instance keeps its own settings");
  }
  return options;
}

Conversation::Conversation(const ConversationOptions& options)
    : max_tokens_(options.settings.defaults.max_tokens),
      request_(resume(options)),
      attachments_(options.attachments),
      gateway_(connect(options)) {}

// A system prompt that is given replaces the saved one.
ChatRequest Conversation::resume(const ConversationOptions& options) {
  ChatRequest request = options.request;
  if (options.session.empty()) return request;
  if (auto saved = session_.emplace(options.session).read(); !saved.empty()) {
    for (ChatMessage& message : saved) {
      if (message.role != "system" || options.request.messages.empty())
        request.messages.push_back(std::move(message));
    }
    print_note(
        fmt::format("(resuming {} messages from {})", request.messages.size(), options.session));
  }
  session_->write(request.messages);  // to find out now whether that can be done
  return request;
}

GatewayClient Conversation::connect(const ConversationOptions& options) {
  const base::Settings& settings = options.settings;
  if (!settings.source.model.empty()) private_instance_.emplace(settings);
  GatewayClient gateway =
      private_instance_ ? GatewayClient(private_instance_->url(), private_instance_->api_key())
                        : options.target.connect(base::Instance(settings.instance),
                                                 settings.server.first_api_key());
  use_chosen_model(gateway, options.served_model,
                   "name one of these first, and put a question after it or after -p");
  return gateway;
}

Timings Conversation::print_answer(ChatMessage& answer) const {
  // No token counts as read while its image is encoded, so the label explains a bar that rests.
  const std::vector<Attachment>& files = request_.messages.back().attachments;
  Progress progress(files.empty() ? "reading the prompt"
                                  : fmt::format("reading the {}{}", noun_of(files.front().medium),
                                                files.size() > 1 ? "s" : ""),
                    Progress::Unit::kTokens);
  bool says_why = true;
  const auto on_silence = [&] {
    if (!std::exchange(says_why, false) || !answer.content.empty() || !answer.reasoning.empty())
      return;
    progress.erase();
    print_note("Waiting for its turn; `larder status` shows the requests that are ahead.");
  };
  const auto on_progress = [&](std::uint64_t processed, std::uint64_t total,
                               std::optional<double> seconds_left) {
    says_why = false;  // its turn has come, however slow a layer is
    if (answer.content.empty() && answer.reasoning.empty())
      progress.show(processed, total, seconds_left);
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
  return gateway_.chat(request_, {on_progress, on_text, on_reasoning, on_silence});
}

void Conversation::save() const {
  if (session_) session_->write(request_.messages);
}

void Conversation::attach(std::vector<Attachment> attachments) {
  const InstanceStatus status = gateway_.status();
  for (const Attachment& attachment : attachments) {
    if (attachment.medium == Medium::kImage ? status.takes_images : status.takes_sounds) continue;
    base::fail<base::UsageError>("the model {} takes no {}s", status.model,
                                 noun_of(attachment.medium));
  }
  std::ranges::move(attachments, std::back_inserter(attachments_));
}

void Conversation::drop_attachments() {
  for (const Attachment& attachment : std::exchange(attachments_, {}))
    print_note(fmt::format("({} is no longer attached)", attachment.name));
}

void Conversation::ask(const std::string& question) {
  request_.messages.push_back(
      {.role = "user", .content = question, .attachments = std::exchange(attachments_, {})});
  ChatMessage answer{"assistant"};
  Timings timings;
  try {
    timings = print_answer(answer);
  } catch (const std::exception&) {
    if (answer.content.empty()) {
      attachments_ = std::move(request_.messages.back().attachments);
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
  const InstanceStatus status = gateway_.status();
  if (timings.cut_short) {
    print_note(fmt::format(
        "(the answer was cut: {})",
        describe_cut(timings, max_tokens_, status.compute ? status.compute->context : 0)));
  }
  print_note(format_statistics(timings, status.loader ? status.loader->memory_bytes : 0));
}

void Conversation::clear() {
  const auto is_turn = [](const ChatMessage& message) { return message.role != "system"; };
  std::string note = "a new conversation";
  if (session_ && std::ranges::any_of(request_.messages, is_turn)) {
    note += "; the old one is in " + session_->write_copy(request_.messages).string();
  }
  std::erase_if(request_.messages, is_turn);
  drop_attachments();
  save();
  print_note(fmt::format("({})", note));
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
