#include "shared/base/tenant.h"

namespace larder::base {
namespace {

// A saved page's name is a digest too, of a salt and tokens. These keep the three kinds apart, so
// that no key or salt can be chosen to stand for another tenant, or for a prompt's first pages.
constexpr Digest kOfKey{1, 0};
constexpr Digest kOfSalt{2, 0};

}  // namespace

Tenant tenant_of(std::string_view key) { return key.empty() ? Tenant{} : digest(kOfKey, key); }

Digest cache_salt(const Tenant& tenant, std::string_view salt) {
  if (salt.empty()) return tenant;
  return digest(digest(kOfSalt, {reinterpret_cast<const char*>(tenant.data()), sizeof tenant}),
                salt);
}

}  // namespace larder::base
