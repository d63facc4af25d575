#include "services/gateway/api/openai/routes.h"

#include "services/gateway/api/openai/errors.h"
#include "services/gateway/api/openai/requests.h"

namespace larder::gateway::openai {
namespace {

api::Start start(const generation::Model& model, Completion completion) {
  const auto word = [&model, form = completion.form](const std::string& id) {
    return make_wording(model, form, id);
  };
  return api::answer(model, std::move(completion.requests), word, error_json);
}

}  // namespace

api::Start complete_text(const api::Call& call) {
  return start(call.model, read_text_completion(call, Dialect::kOpenAi));
}

api::Start complete_chat(const api::Call& call) {
  return start(call.model, read_chat_completion(call));
}

api::Start complete_as_llama_cpp(const api::Call& call) {
  return start(call.model, read_text_completion(call, Dialect::kLlamaCpp));
}

api::Start infill(const api::Call& call) { return start(call.model, read_infill(call)); }

}  // namespace larder::gateway::openai
