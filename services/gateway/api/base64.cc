#include "services/gateway/api/base64.h"

#include <openssl/evp.h>

#include <array>
#include <utility>

namespace larder::gateway::api {

// OpenSSL takes only whole groups of four letters, of the standard alphabet.
std::optional<std::string> decode_base64(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("= \t\r\n") + 1);
  std::string bytes((text.size() + 3) / 4 * 3, '\0');
  std::array<unsigned char, 4096> letters{};
  std::size_t count = 0, written = 0;
  const auto flush = [&] {
    const std::size_t whole_bytes = count * 3 / 4;
    if (count % 4 == 1) return false;
    while (count % 4 != 0) letters[count++] = 'A';
    const int decoded = ::EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data() + written),
                                          letters.data(), static_cast<int>(count));
    written += whole_bytes;
    return decoded == static_cast<int>(std::exchange(count, 0) / 4 * 3);
  };
  for (const char letter : text) {
    if (letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t') continue;
    if (letter == '=') return std::nullopt;
    letters[count++] = letter == '-' ? '+' : letter == '_' ? '/' : letter;
    if (count == letters.size() && !flush()) return std::nullopt;
  }
  if (count > 0 && !flush()) return std::nullopt;
  bytes.resize(written);
  return bytes;
}

std::string encode_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');  // OpenSSL ends it with a zero
  text.resize(::EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                                reinterpret_cast<const unsigned char*>(bytes.data()),
                                static_cast<int>(bytes.size())));
  return text;
}

}  // namespace larder::gateway::api
