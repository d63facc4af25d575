// A tenant is whoever holds one API key. Tenants share no cached prompt and no stored response.
#pragma once

#include <string_view>

#include "shared/base/digest.h"

namespace larder::base {

// All zeros where no key is asked for, or keys are not isolated.
using Tenant = Digest;

// `key` may be empty.
Tenant tenant_of(std::string_view key);

// What divides the prefix cache. Without a request's own `salt`, it equals the tenant.
Digest cache_salt(const Tenant& tenant, std::string_view salt);

}  // namespace larder::base
