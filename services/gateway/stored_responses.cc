#include "services/gateway/stored_responses.h"

#include "services/gateway/api/document.h"
#include "services/gateway/generation/request_error.h"

namespace larder::gateway {
namespace {

using generation::RequestError;

RequestError not_found(std::string_view id) {
  return {404, fmt::format("no response with the id '{:.80}' is stored", id)};
}

}  // namespace

// The reply is a copy, so that a slow reader holds only what it is charged for.
std::unique_ptr<http::Reply> get_response(api::ResponseStore& store, const base::Tenant& tenant,
                                          std::string_view id, http::Charge& charge) {
  const std::shared_ptr<const api::StoredResponse> stored = store.find(tenant, id);
  if (!stored) throw not_found(id);
  if (const auto shortage =
          charge.set(stored->response.size() + api::kReplyBytes, http::Stage::kStarting))
    throw RequestError(shortage->status, shortage->message);
  auto document = std::make_unique<api::Document>();
  document->text(std::make_shared<const std::string>(stored->response));
  return document;
}

std::unique_ptr<http::Reply> delete_response(api::ResponseStore& store, const base::Tenant& tenant,
                                             std::string_view id) {
  if (!store.erase(tenant, id)) throw not_found(id);
  return http::whole_reply(
      fmt::format(R"({{"id":{},"object":"response","deleted":true}})", api::quote(id)));
}

}  // namespace larder::gateway
