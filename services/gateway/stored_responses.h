// GET and DELETE /v1/responses/ID. Each throws a RequestError, with a 404 if the tenant has no such
// response.
#pragma once

#include "services/gateway/api/response_store.h"
#include "services/gateway/http/message.h"
#include "services/gateway/http/pool.h"

namespace larder::gateway {

std::unique_ptr<http::Reply> get_response(api::ResponseStore& store, const base::Tenant& tenant,
                                          std::string_view id, http::Charge& charge);

std::unique_ptr<http::Reply> delete_response(api::ResponseStore& store, const base::Tenant& tenant,
                                             std::string_view id);

}  // namespace larder::gateway
