#include "services/cli/http/trust.h"

#include <curl/curl.h>

#include "shared/base/error.h"

namespace larder::cli {

void Trust::apply_to(void* easy) const {
  const auto set = [&](CURLoption option, auto value) {
    const CURLcode result = ::curl_easy_setopt(easy, option, value);
    if (result != CURLE_OK) base::fail("libcurl: {}", ::curl_easy_strerror(result));
  };
  if (!authorities.empty()) {
    set(CURLOPT_CAINFO, authorities.c_str());
    set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }
  if (pinned_key.empty()) return;
  // The pin takes the place of both checks. libcurl holds the server to it before it sends a byte.
  set(CURLOPT_PINNEDPUBLICKEY, pinned_key.c_str());
  set(CURLOPT_SSL_VERIFYPEER, 0L);
  set(CURLOPT_SSL_VERIFYHOST, 0L);
}

}  // namespace larder::cli
