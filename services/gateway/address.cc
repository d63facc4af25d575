#include "services/gateway/address.h"

#include <fstream>

#include "services/gateway/http/tls_transport.h"
#include "shared/base/error.h"
#include "shared/base/log.h"

namespace larder::gateway {
namespace {

// A client may be reading the predecessor's. The folder need not outlast a power cut, so this does
// not wait for the disk.
void put_in_place(const std::filesystem::path& path, const std::string& text) {
  const std::string next = path.string() + ".next";
  if (!(std::ofstream(next) << text << std::flush) || std::rename(next.c_str(), path.c_str()) != 0)
    base::fail_errno("cannot write {} (XDG_RUNTIME_DIR moves it)", path.string());
}

}  // namespace

Address::Address(const base::Listener& listener, const base::ServerOptions& options,
                 const std::filesystem::path& directory)
    : credentials_(tls::load_credentials(options, directory)),
      url_(tls::with_scheme(listener.url(), options)),
      exposes_keys_(!credentials_ && !options.api_keys.empty() &&
                    !base::is_loopback(listener.address)) {
  if (credentials_ && !credentials_->is_in_date) {
    base::log_warning("the certificate in {} has expired or is not yet valid, so clients refuse it",
                      options.tls_cert);
  }
}

void Address::warn_if_keys_are_exposed() const {
  if (!exposes_keys_) return;
  base::log_warning(
      "other machines send their API keys and prompts unencrypted; set tls-cert and tls-key to "
      "serve HTTPS");
}

http::MakeTransport Address::transports() const {
  return credentials_ ? http::tls_transports(*credentials_) : http::plain_transport;
}

void Address::publish(const base::Instance& instance) const {
  if (credentials_) {
    put_in_place(tls::published_path(instance), credentials_->public_pem);
  } else {
    std::filesystem::remove(tls::published_path(instance));
  }
  put_in_place(instance.url_path(), url_);
}

}  // namespace larder::gateway
