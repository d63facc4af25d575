// What the gateway knows of the model. It never changes, so any thread may read it.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "services/gateway/chat/chat_template.h"
#include "services/gateway/generation/senses.h"
#include "shared/base/instance.h"
#include "shared/base/options.h"
#include "shared/families/purpose.h"
#include "shared/text/tokenizer.h"
#include "shared/wire/messages.h"

namespace larder::gateway::generation {

// The control tokens with which a model fills in the middle of a file.
struct InfillTokens {
  wire::TokenId prefix = 0;
  wire::TokenId suffix = 0;
  wire::TokenId middle = 0;
  std::optional<wire::TokenId> repository;  // before its name
  std::optional<wire::TokenId> file;        // before each one's name
  std::vector<wire::TokenId> ends;          // of a middle, beside the model's stop tokens
};

struct Model {
  std::string name;
  text::Tokenizer tokenizer;
  std::optional<chat::ChatTemplate> chat_template;
  std::string why_no_chat;
  wire::Sampling default_sampling;
  kernels::Dials default_dials;
  std::vector<wire::TokenId> stop_tokens;
  std::optional<std::uint64_t> default_seed;  // else each request draws one
  std::optional<std::uint32_t> default_max_tokens;
  std::string default_effort;     // empty: the template's own
  std::string default_variables;  // of the template: a JSON object, or empty
  std::optional<InfillTokens> infill;
  std::string path;
  std::string template_source;  // as the checkpoint or the settings give it
  std::string template_origin;  // in words, or its file
  Senses senses;
  families::Purpose purpose;

  const chat::OutputFormat& format() const;
  // A control token has no text in an answer, unless the output format needs it.
  bool is_silent(wire::TokenId token) const;
};

// A checkpoint's missing or broken chat template is no error: such a model still completes text.
// An empty `alias` leaves the model its checkpoint's name.
// `template_text` stands for the file that `source` names, if the instance has kept that.
Model load_model(const base::Instance& instance, const base::ModelSource& source,
                 const base::LoadOptions& load, const std::string& alias,
                 const base::RequestDefaults& defaults,
                 const std::optional<std::string>& template_text);

// Throws a RequestError that names the model's own route, if it has another task.
void require_task(const Model& model, families::Task task);

wire::Vocabulary grammar_vocabulary(const Model& model);

// Throws a RequestError for a text that would take more memory than a request may.
std::vector<wire::TokenId> tokenize(const Model& model, const text::MarkedText& text,
                                    text::AddSpecial add_special,
                                    text::Position position = text::Position::kStartOfText);

// The text of a client's token ids, with special tokens shown. Throws a RequestError if it would be
// longer than any body.
std::string detokenize(const Model& model, std::span<const wire::TokenId> ids);

}  // namespace larder::gateway::generation
