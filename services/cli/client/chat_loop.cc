#include "services/cli/client/chat_loop.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "services/cli/terminal/message_reader.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "shared/base/help.h"
#include "shared/base/spelling.h"
#include "shared/base/switching.h"

namespace larder::cli {
namespace {

constexpr auto kCommands =
    std::to_array<std::string_view>({"help", "clear", "exit", "bye", "quit"});

void print_help() {
  const base::HelpPage page{
      .sections = {
          {"Commands",
           {{"/help, /?", "Show this"},
            {"/clear", "Start a new conversation; with --session, a copy keeps the old one"},
            {"/exit, /bye", "Leave, as Ctrl-D does"}}},
          {"Typing",
           {{"\\", "At the end of a line, continues the message on the next"},
            {"Alt-Enter", "Breaks the line"},
            {R"("""TEXT""")", "A message of any number of lines, or one that starts with a /word"},
            {"Ctrl-C", "Stops an answer, or drops what was typed"},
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

// Returns whether the chat goes on.
bool take_turn(Conversation& conversation, const Message& message) {
  const std::optional<std::string> command = command_in(message);
  if (!command) {
    conversation.ask(message.text);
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
  } catch (const RequestError& error) {
    print_note(fmt::format("larder: {}\n(/clear starts a new conversation)", error.what()));
  } catch (const base::UsageError& error) {
    print_note(fmt::format("larder: {}", error.what()));
  }
  return true;
}

std::optional<Message> next_message(LineEditor& editor, bool interactive) {
  while (true) {
    try {
      std::optional<Message> message = read_message(editor);
      if (!message && interactive) print_note("");
      if (!message || !message->text.empty()) return message;
    } catch (const Stopped& stopped) {
      if (stopped.signal != SIGINT || !interactive) throw;
      print_note("\n(Ctrl-D leaves)");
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
  if (options.prompt) turn(conversation, {*options.prompt, true});
  bool may_be_a_file = options.prompt && !interactive;
  while (const std::optional<Message> message = next_message(editor, interactive)) {
    if (std::exchange(may_be_a_file, false))
      print_note("(each piped line is a turn; to ask about a whole file, pipe it to `larder run`)");
    if (!turn(conversation, *message)) return;
  }
}

}  // namespace larder::cli
