// What `run` and `chat` share: their flags, the way to a gateway, and printing an answer. The
// verb's main thread owns it.
#pragma once

#include <optional>
#include <string>

#include "services/cli/client/gateway_client.h"
#include "services/cli/client/private_instance.h"
#include "services/cli/client/session_file.h"
#include "services/cli/client/target.h"
#include "shared/base/command_line.h"

namespace larder::cli {

struct ConversationOptions {
  base::Settings settings;
  Target target;
  std::string served_model;  // its name on a running server; `settings` then have no model
  std::string session;       // a file
  std::optional<std::string> prompt;
  std::vector<Attachment> attachments;  // of the first question
  bool names_input = false;             // the last argument was -, which stands for standard input
  ChatRequest request;                  // its messages are the system prompt, if there is one
};

// Empty after --help.
std::optional<ConversationOptions> parse_conversation_options(base::Command command,
                                                              base::Arguments arguments);

class Conversation {
 public:
  // With a model in the settings, starts a private instance; else talks to the URL, or to the named
  // instance. Throws unless the model writes text.
  explicit Conversation(const ConversationOptions& options);

  // Prints the answer as it comes, then its statistics. If it throws, what was printed stays in
  // the conversation; a question with no answer at all does not, and its attachments wait still.
  void ask(const std::string& question);

  // For the next question. Throws a UsageError, and attaches none, if the model cannot take one.
  void attach(std::vector<Attachment> attachments);

  // Those that wait for a question.
  const std::vector<Attachment>& attachments() const { return attachments_; }
  void drop_attachments();

  // Keeps only the system message. A session's turns go to a copy of it.
  void clear();

 private:
  ChatRequest resume(const ConversationOptions& options);
  GatewayClient connect(const ConversationOptions& options);
  Timings print_answer(ChatMessage& answer) const;
  void save() const;

  std::optional<SessionFile> session_;
  std::optional<std::uint32_t> max_tokens_;
  ChatRequest request_;
  std::vector<Attachment> attachments_;
  std::optional<PrivateInstance> private_instance_;
  GatewayClient gateway_;
};

// "250 tokens · 14.2 tok/s · 91% cache hits · 5.1 GiB", less any figure that is not known.
std::string format_statistics(const Timings& timings, std::uint64_t memory_bytes);

}  // namespace larder::cli
