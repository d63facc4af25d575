// Calls of tools, in the three shapes that OpenAI's chat has for them.
#pragma once

#include <set>

#include "services/gateway/api/answer.h"
#include "services/gateway/api/custom_tools.h"

namespace larder::gateway::openai {

struct CallForm {
  std::size_t held_bytes() const;

  bool is_legacy = false;  // `functions` were offered, so the one call is a `function_call`
  std::set<std::string, std::less<>> custom_tools;
};

// A whole message's member for its calls, after a comma; nothing if it has none.
void add_calls(api::Document& document, const generation::Pieces& pieces, const CallForm& form);

// The calls of one choice, as they are streamed.
class CallStream {
 public:
  // A delta's member for the calls among the next pieces; empty if there are none.
  std::string push(const chat::Pieces& pieces, const CallForm& form);

 private:
  std::size_t calls_ = 0;                  // that have begun
  std::optional<api::CustomInput> input_;  // if the last is of a custom tool
};

}  // namespace larder::gateway::openai
