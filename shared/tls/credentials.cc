#include "shared/tls/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <cassert>
#include <vector>

#include "shared/base/error.h"
#include "shared/base/read_file.h"
#include "shared/base/spelling.h"

namespace larder::tls {
namespace {

namespace fs = std::filesystem;

using Bio = std::unique_ptr<BIO, decltype(&::BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&::X509_free)>;
using Key = std::unique_ptr<EVP_PKEY, decltype(&::EVP_PKEY_free)>;

constexpr std::uint64_t kMaxPemBytes = 512 * base::kKiB;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
// For TLS 1.2: forward secrecy and authenticated encryption, which are all that 1.3 has.
constexpr const char* kCiphers = "ECDHE+AESGCM:ECDHE+CHACHA20";

Bio empty_buffer() {
  Bio buffer(::BIO_new(::BIO_s_mem()), ::BIO_free);
  if (!buffer) base::fail("OpenSSL: {}", take_error());
  return buffer;
}

Bio read_pem(std::string_view setting, const fs::path& path) try {
  // A pipe could not be read again by the next gateway.
  if (std::error_code unknown; fs::is_other(path, unknown))
    base::fail("{} is not a regular file", path.string());
  std::string text = base::plain_text(base::read_file(path, kMaxPemBytes));
  // A chain is often several files, joined with `cat`.
  for (std::size_t at = 0; (at = text.find(kByteOrderMark, at)) != std::string::npos;)
    text.erase(at, kByteOrderMark.size());
  if (!base::contains(text, "-----BEGIN ")) {
    base::fail("{} is not a PEM file; `openssl` converts DER and PKCS #12", path.string());
  }
  Bio buffer = empty_buffer();
  ::BIO_write(buffer.get(), text.data(), static_cast<int>(text.size()));
  BIO_set_mem_eof_return(buffer.get(), 0);
  return buffer;
} catch (const base::Error& error) {
  base::fail("{}: {}", setting, error.what());
}

int refuse_passphrase(char* /*into*/, int /*size*/, int /*is_writing*/, void* was_asked) {
  *static_cast<bool*>(was_asked) = true;
  return -1;
}

std::vector<Certificate> read_chain(const fs::path& path) {
  const Bio pem = read_pem("tls-cert", path);
  std::vector<Certificate> chain;
  bool is_encrypted = false;
  while (X509* next = ::PEM_read_bio_X509(pem.get(), nullptr, refuse_passphrase, &is_encrypted))
    chain.emplace_back(next, ::X509_free);
  if (ERR_GET_REASON(::ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    base::fail("tls-cert: certificate {} of {} is damaged: {}", chain.size() + 1, path.string(),
               take_error());
  }
  ::ERR_clear_error();
  if (chain.empty()) base::fail("tls-cert: {} holds no certificate", path.string());
  return chain;
}

Key read_key(const fs::path& path) {
  const Bio pem = read_pem("tls-key", path);
  bool is_encrypted = false;
  Key key(::PEM_read_bio_PrivateKey(pem.get(), nullptr, refuse_passphrase, &is_encrypted),
          ::EVP_PKEY_free);
  ::ERR_clear_error();
  if (!key && is_encrypted) {
    base::fail(
        "tls-key: {0} is encrypted, and a server cannot ask for its passphrase; write a plain copy "
        "with `openssl pkey -in {0} -out FILE`",
        path.string());
  }
  if (!key) base::fail("tls-key: {} holds no private key, or a damaged one", path.string());
  return key;
}

std::shared_ptr<SSL_CTX> make_context() {
  std::shared_ptr<SSL_CTX> owner(::SSL_CTX_new(::TLS_server_method()), ::SSL_CTX_free);
  SSL_CTX* context = owner.get();
  if (context == nullptr || ::SSL_CTX_set_cipher_list(context, kCiphers) != 1)
    base::fail("OpenSSL: {}", take_error());
  // The system's configuration may ask for more.
  const long least = std::max<long>(SSL_CTX_get_min_proto_version(context), TLS1_2_VERSION);
  SSL_CTX_set_min_proto_version(context, least);
  // Without resumption, nothing of a connection outlives it.
  ::SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  ::SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  return owner;
}

std::string print_public(const std::vector<Certificate>& chain) {
  const Bio buffer = empty_buffer();
  bool is_whole =
      ::PEM_write_bio_X509_PUBKEY(buffer.get(), ::X509_get_X509_PUBKEY(chain[0].get())) == 1;
  for (const Certificate& each : chain)
    is_whole &= ::PEM_write_bio_X509(buffer.get(), each.get()) == 1;
  if (!is_whole) base::fail("OpenSSL: {}", take_error());
  char* text = nullptr;
  const long bytes = BIO_get_mem_data(buffer.get(), &text);
  return {text, static_cast<std::size_t>(bytes)};
}

}  // namespace

std::optional<Credentials> load_credentials(const base::ServerOptions& options,
                                            const fs::path& directory) {
  if (options.tls_cert.empty() && options.tls_key.empty()) return std::nullopt;
  if (options.tls_cert.empty() || options.tls_key.empty()) {
    base::fail<base::UsageError>("HTTPS needs both tls-cert and tls-key, and {} is not set",
                                 options.tls_key.empty() ? "tls-key" : "tls-cert");
  }
  const fs::path chain_path = directory / options.tls_cert;
  const fs::path key_path = directory / options.tls_key;
  const std::vector<Certificate> chain = read_chain(chain_path);
  const Key key = read_key(key_path);
  X509* own = chain.front().get();
  if (::X509_check_private_key(own, key.get()) != 1) {
    ::ERR_clear_error();
    base::fail("tls-key: {} is not the key of the {}certificate in {}", key_path.string(),
               chain.size() > 1 ? "first " : "", chain_path.string());
  }

  Credentials credentials{.context = make_context(),
                          .public_pem = print_public(chain),
                          .is_in_date = ::X509_cmp_current_time(::X509_get0_notBefore(own)) < 0 &&
                                        ::X509_cmp_current_time(::X509_get0_notAfter(own)) > 0};
  SSL_CTX* context = credentials.context.get();
  bool is_taken = ::SSL_CTX_use_certificate(context, own) == 1 &&
                  ::SSL_CTX_use_PrivateKey(context, key.get()) == 1;
  for (std::size_t i = 1; is_taken && i < chain.size(); ++i)
    is_taken = SSL_CTX_add1_chain_cert(context, chain[i].get()) == 1;
  if (!is_taken) base::fail("tls-cert: OpenSSL refuses {}: {}", chain_path.string(), take_error());
  return credentials;
}

fs::path published_path(const base::Instance& instance) {
  return instance.folder() / "gateway.pem";
}

std::string with_scheme(std::string url, const base::ServerOptions& options) {
  assert(url.starts_with("http:"));
  if (!options.tls_cert.empty()) url.insert(url.find(':'), "s");
  return url;
}

std::string take_error() {
  const char* reason = ::ERR_reason_error_string(::ERR_get_error());
  ::ERR_clear_error();
  return reason != nullptr ? reason : "no reason is given";
}

}  // namespace larder::tls
