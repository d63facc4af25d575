// OpenAI's custom tools take free text. Models know only functions, so to them each is a function
// of the one string `input`.
#pragma once

#include "services/gateway/api/body.h"
#include "services/gateway/grammar/answer.h"

namespace larder::gateway::api {

// A regular expression in `format` binds the input. A Lark grammar is only shown to the model.
grammar::Shape custom_tool_shape(std::string name, const Field& format);

// For a call in a history.
Json custom_arguments(std::string_view input);

// Takes the input out of a call's arguments, as they come.
class CustomInput {
 public:
  std::string push(std::string_view arguments);

 private:
  int quotes_ = 0;      // the input lies between the third and the fourth
  std::string escape_;  // that is not whole yet
};

}  // namespace larder::gateway::api
