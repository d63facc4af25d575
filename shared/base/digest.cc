#include "shared/base/digest.h"

#include <openssl/sha.h>

#include <cstring>
#include <string>

#include "shared/base/error.h"

namespace larder::base {

Digest digest(const Digest& before, std::string_view bytes) {
  std::string text(reinterpret_cast<const char*>(before.data()), sizeof before);
  text.append(bytes);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> whole{};
  if (!::SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), whole.data()))
    fail("OpenSSL cannot compute SHA-256");
  Digest half{};
  std::memcpy(half.data(), whole.data(), sizeof half);
  return half;
}

}  // namespace larder::base
