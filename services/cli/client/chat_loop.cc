#include "services/cli/client/chat_loop.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <utility>

#include "services/cli/client/typed_paths.h"
#include "services/cli/terminal/message_reader.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "shared/base/help.h"
#include "shared/base/spelling.h"
#include "shared/base/switching.h"

namespace larder::cli {
namespace {

constexpr auto kCommands =
    std::to_array<std::string_view>({"help", "image", "audio", "clear", "exit", "bye", "quit"});

void print_help() {
  const base::HelpPage page{
      .sections = {
          {"Commands",
           {{"/help, /?", "Show this"},
            {"/image FILE", "Attach an image to the next message; type or drop the file"},
            {"/audio FILE", "Attach a sound in the same way"},
            {"/clear", "Start a new conversation; with --session, a copy keeps the old one"},
            {"/exit, /bye", "Leave, as Ctrl-D does"}}},
          {"Typing",
           {{"\\", "At the end of a line, continues the message on the next"},
            {"Alt-Enter", "Breaks the line"},
            {R"("""TEXT""")", "A message of any number of lines, or one that starts with a /word"},
            {"Ctrl-C", "Stops an answer, or drops what was typed and attached"},
            {"Up, Down", "Recall earlier lines"}}}}};
  print_note(base::format_help(page));
}

// In lower case, without its slash. A path or a comment, as in "/etc/hosts" or "/* a */", is none.
std::optional<std::string> command_in(const Message& message) {
  if (message.is_quoted || !message.text.starts_with('/')) return std::nullopt;
  std::string name =
      base::lower_case(message.text.substr(1, message.text.find_first_of(" \t\n") - 1));
  if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-?") != std::string::npos) {
    return std::nullopt;
  }
  return name;
}

[[noreturn]] void refuse_command(const std::string& name) {
  if (const auto advice = base::switching_advice("/" + name, "larder chat")) {
    base::fail<base::UsageError>("unknown command /{}\n{}", name, *advice);
  }
  if (const auto near = base::near_name(name, kCommands)) {
    base::fail<base::UsageError>("unknown command /{}; did you mean /{}?", name, *near);
  }
  base::fail<base::UsageError>(
      R"(unknown command /{}; /help lists them, and text between """ goes to the model)", name);
}

// A pipe or a device could keep the chat waiting, with Ctrl-C deferred.
Attachment read_typed_file(Medium medium, const std::string& path) try {
  std::error_code missing;
  if (path == "-" || std::filesystem::is_other(path, missing)) {
    base::fail("{} is not a plain file", path);
  }
  return read_attachment(medium, path);
} catch (const base::Error& error) {
  throw base::UsageError(error.what());
}

void note_attachments(const Conversation& conversation) {
  std::vector<std::string_view> names;
  for (const Attachment& attachment : conversation.attachments()) names.push_back(attachment.name);
  if (names.empty() || ::isatty(STDIN_FILENO) == 0) return;
  print_note(fmt::format("(attached to the next message: {})", fmt::join(names, ", ")));
}

void attach_files(Conversation& conversation, const std::string& command, std::string_view typed) {
  if (typed.empty()) base::fail<base::UsageError>("/{0} needs a file: /{0} FILE", command);
  const Medium medium = command == "image" ? Medium::kImage : Medium::kSound;
  std::vector<Attachment> attachments;
  for (const std::string& path : typed_paths(typed)) {
    if (std::error_code missing; !attachments.empty() && !std::filesystem::exists(path, missing)) {
      base::fail<base::UsageError>(
          "there is no file '{}'; /{} takes only files, and the question goes on the next line",
          path, command);
    }
    attachments.push_back(read_typed_file(medium, path));
  }
  conversation.attach(std::move(attachments));
  note_attachments(conversation);
}

// Returns whether the chat goes on.
bool take_turn(Conversation& conversation, const Message& message) {
  const std::optional<std::string> command = command_in(message);
  if (!command) {
    conversation.ask(message.text);
  } else if (command == "image" || command == "audio") {
    attach_files(conversation, *command,
                 base::trim(std::string_view(message.text).substr(command->size() + 1)));
  } else if (command == "help" || command == "?" || command->empty()) {
    print_help();
  } else if (std::ranges::count(kCommands, *command) == 0) {
    refuse_command(*command);
  } else if (message.text.size() > command->size() + 1) {
    base::fail<base::UsageError>("/{} takes nothing after it", *command);
  } else if (command == "clear") {
    conversation.clear();
  } else {
    return false;
  }
  return true;
}

bool take_turn_on_terminal(Conversation& conversation, const Message& message) {
  try {
    return take_turn(conversation, message);
  } catch (const Stopped& stopped) {
    if (stopped.signal != SIGINT) throw;
    print_note("(stopped)");
    note_attachments(conversation);
  } catch (const RequestError& error) {
    print_note(fmt::format("larder: {}", error.what()));
    if (conversation.attachments().empty()) print_note("(/clear starts a new conversation)");
    conversation.drop_attachments();  // or the next message would be refused for them too
  } catch (const base::UsageError& error) {
    print_note(fmt::format("larder: {}", error.what()));
  }
  return true;
}

// Empty lines are skipped, except that on a terminal one sends what is attached with no text.
std::optional<Message> next_message(LineEditor& editor, Conversation& conversation,
                                    bool interactive) {
  while (true) {
    try {
      std::optional<Message> message = read_message(editor);
      if (!message && interactive) print_note("");
      if (!message || !message->text.empty()) return message;
      if (interactive && !conversation.attachments().empty()) return message;
    } catch (const Stopped& stopped) {
      if (stopped.signal != SIGINT || !interactive) throw;
      print_note("\n(Ctrl-D leaves)");
      conversation.drop_attachments();
    }
  }
}

}  // namespace

void hold_chat(const ConversationOptions& options) {
  defer_stop_signals();
  Conversation conversation(options);
  LineEditor editor;
  const bool interactive = ::isatty(STDIN_FILENO) != 0;
  if (interactive) print_note("(/help lists the commands, and /exit leaves)");
  const auto turn = interactive ? take_turn_on_terminal : take_turn;
  if (options.prompt) {
    turn(conversation, {*options.prompt, true});
  } else {
    note_attachments(conversation);
  }
  bool may_be_a_file = options.prompt && !interactive;
  while (const std::optional<Message> message = next_message(editor, conversation, interactive)) {
    if (std::exchange(may_be_a_file, false))
      print_note("(each piped line is a turn; to ask about a whole file, pipe it to `larder run`)");
    if (!turn(conversation, *message)) break;
  }
  for (const Attachment& attachment : conversation.attachments())
    print_note(fmt::format("({} was not sent, since no message followed)", attachment.name));
}

}  // namespace larder::cli
