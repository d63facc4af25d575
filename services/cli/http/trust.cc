#include "services/cli/http/trust.h"

#include <curl/curl.h>

#include <filesystem>

#include "shared/base/error.h"

namespace larder::cli {
namespace {

// The portable archive's, on a system that has none where libcurl looks. Otherwise empty.
std::string carried_authorities(void* easy) {
  namespace fs = std::filesystem;
  std::error_code none;
  const char* usual = nullptr;
  ::curl_easy_getinfo(easy, CURLINFO_CAINFO, &usual);
  if (usual == nullptr || fs::exists(usual, none)) return "";
  const fs::path carried =
      fs::read_symlink("/proc/self/exe", none).parent_path() / "../share/larder/authorities.pem";
  return carried.is_absolute() && fs::exists(carried, none) ? carried.string() : "";
}

}  // namespace

void Trust::apply_to(void* easy) const {
  const auto set = [&](CURLoption option, auto value) {
    const CURLcode result = ::curl_easy_setopt(easy, option, value);
    if (result != CURLE_OK) base::fail("libcurl: {}", ::curl_easy_strerror(result));
  };
  const std::string file = authorities.empty() ? carried_authorities(easy) : authorities;
  if (!file.empty()) {
    set(CURLOPT_CAINFO, file.c_str());
    set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }
  if (pinned_key.empty()) return;
  // The pin takes the place of both checks. libcurl holds the server to it before it sends a byte.
  set(CURLOPT_PINNEDPUBLICKEY, pinned_key.c_str());
  set(CURLOPT_SSL_VERIFYPEER, 0L);
  set(CURLOPT_SSL_VERIFYHOST, 0L);
}

}  // namespace larder::cli
