// The fields that mean the same in every protocol.
#pragma once

#include "services/gateway/api/route.h"

namespace larder::gateway::api {

// Sampling, the dials, `cache_salt`, `stream` and what ends an answer, with `stop`'s strings.
generation::Request read_generation(const Call& call, const Field& stop);
// Empty if it is absent, and UINT32_MAX for no limit.
std::optional<std::uint32_t> read_limit(const Field& field);
wire::CacheSalt read_cache_salt(const Field& field, const base::Tenant& tenant);
Field either(const Field& body, std::string_view key, std::string_view other_key);

}  // namespace larder::gateway::api
