// A generation's events as OpenAI's Responses.
#pragma once

#include "services/gateway/api/answer.h"
#include "services/gateway/api/responses/tools.h"

namespace larder::gateway::responses {

// What a request asks of its reply's form.
struct Form {
  std::string echoed;  // further members of the response
  Tools tools;
  // If set, it gets the whole response, and its output items with commas between them.
  std::function<void(const std::string& id, std::string response, const std::string& output)> keep;
};

std::unique_ptr<api::Wording> make_wording(const generation::Model& model, const std::string& id,
                                           std::shared_ptr<const Form> form);

// The id of the response whose output has this item, if any has.
std::string response_of_item(std::string_view item_id);

}  // namespace larder::gateway::responses
