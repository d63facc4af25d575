// Scores choices with as few passes as it can. The first request computes the prompt, with the
// tokens that all the choices start with, and gives the chance of each one's next token. That is
// all for choices of one token. The others then go on from the cached prompt, side by side, in one
// request for all that differ only in their last token.
#pragma once

#include "services/gateway/api/route.h"

namespace larder::gateway::score {

struct Choice {
  std::string text;
  std::vector<wire::TokenId> tokens;  // at least one
};

struct Question {
  generation::Request request;  // only its prompt, with what sets its pages apart
  std::vector<Choice> choices;  // at least one
};

// Throws a RequestError.
std::unique_ptr<http::Reply> make_reply(const generation::Model& model, Question question,
                                        const generation::Context& context);

}  // namespace larder::gateway::score
