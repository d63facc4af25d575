#include "shared/wire/key.h"

#include <zmq.h>

#include <array>

#include "shared/base/error.h"
#include "shared/base/listener.h"
#include "shared/base/read_file.h"
#include "shared/base/spelling.h"

namespace larder::wire {
namespace {

constexpr std::size_t kKeyBytes = 32;
constexpr std::size_t kKeyLetters = 40;
constexpr std::string_view kHowToMake = "make one with `openssl rand -hex 32`";

Key read_key(const std::string& path) {
  std::string text;
  try {
    text = base::plain_text(base::read_file(path, base::kKiB));
  } catch (const base::Error& error) {
    base::fail<base::UsageError>("worker-key: {}", error.what());
  }
  const std::string digits = base::lower_case(base::trim(text));
  if (digits.size() != 2 * kKeyBytes || digits.find_first_not_of("0123456789abcdef") != digits.npos)
    base::fail<base::UsageError>("worker-key: {} does not hold 64 hex digits; {}", path,
                                 kHowToMake);
  std::array<std::uint8_t, kKeyBytes> bytes{};
  for (std::size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = std::stoi(digits.substr(2 * i, 2), nullptr, 16);
  Key key{std::string(kKeyLetters, '\0'), std::string(kKeyLetters, '\0')};
  ::zmq_z85_encode(key.secret_half.data(), bytes.data(), bytes.size());
  if (::zmq_curve_public(key.public_half.data(), key.secret_half.c_str()) != 0)
    base::fail("worker-key: this ZeroMQ library was built without CURVE");
  return key;
}

}  // namespace

std::optional<Key> key_for(const std::string& host, const std::string& key_file) {
  if (!key_file.empty()) return read_key(key_file);
  if (base::is_loopback(host)) return std::nullopt;
  base::fail<base::UsageError>("{} is not on loopback, so workers need --worker-key FILE; {}", host,
                               kHowToMake);
}

void check_worker_key(const base::Workers& workers) {
  for (const std::string& address : workers.addresses) key_for(host_of(address), workers.key_file);
}

std::string host_of(const std::string& address) {
  const std::string host = address.substr(0, address.rfind(':'));
  return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
}

}  // namespace larder::wire
