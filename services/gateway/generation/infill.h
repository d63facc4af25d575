// Prompts that ask a model for the middle of a file, given what comes before and after it.
#pragma once

#include <string_view>

#include "services/gateway/generation/model.h"

namespace larder::gateway::generation {

// Empty unless the vocabulary has the three that frame such a prompt, as control tokens.
std::optional<InfillTokens> find_infill_tokens(const text::Tokenizer& tokenizer);

// All of it is a client's text, in which no control token is recognised.
struct Infill {
  struct File {
    std::string_view name;
    std::string_view text;
  };

  std::string prefix;
  std::string_view suffix;
  std::vector<File> other_files;
};

// Nothing is cut. Throws a RequestError, as tokenize() does.
std::vector<wire::TokenId> infill_prompt(const Model& model, const InfillTokens& tokens,
                                         const Infill& infill);

}  // namespace larder::gateway::generation
