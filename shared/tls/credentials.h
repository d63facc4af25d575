// The certificate and key with which a gateway speaks HTTPS, and how it shows them to the clients
// on its own machine.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "shared/base/instance.h"
#include "shared/base/options.h"

struct ssl_ctx_st;

namespace larder::tls {

struct Credentials {
  std::shared_ptr<ssl_ctx_st> context;  // a server's, for TLS 1.2 and later
  std::string public_pem;               // the public key, and then the certificates
  bool is_in_date = true;
};

// Empty if `options` name neither file. Relative paths begin at `directory`. Throws an Error that
// names the file and the cause, and never asks for a passphrase.
std::optional<Credentials> load_credentials(const base::ServerOptions& options,
                                            const std::filesystem::path& directory = {});

// Where a gateway keeps its `public_pem`. Only the instance's owner can write there, so a client
// that pins this key needs neither an authority nor a matching name.
std::filesystem::path published_path(const base::Instance& instance);

// `url` starts with "http:", as a Listener's does.
std::string with_scheme(std::string url, const base::ServerOptions& options);

// OpenSSL's words for this thread's first error. It forgets them all.
std::string take_error();

}  // namespace larder::tls
