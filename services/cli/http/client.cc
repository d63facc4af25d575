#include "services/cli/http/client.h"

#include <curl/curl.h>

#include <array>
#include <cctype>
#include <exception>
#include <memory>

#include "services/cli/terminal/stop_signals.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

constexpr std::uint64_t kMaxKeptBodyBytes = 64 * base::kMiB;
constexpr long kConnectSeconds = 20;
constexpr long kMaxRedirects = 10;
constexpr long kBufferBytes = 256 * base::kKiB;
constexpr int kSignalCheckMilliseconds = 20;

template <typename Handle, auto kRelease>
struct Release {
  void operator()(Handle* handle) const { kRelease(handle); }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<Handle, Release<Handle, kRelease>>;

class Transfer {
 public:
  explicit Transfer(const HttpRequest& request) : request_(request) {
    if (!multi_ || !easy_) base::fail("cannot start libcurl");
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { ::curl_multi_remove_handle(multi_.get(), easy_.get()); }

  HttpReply run() {
    configure();
    const CURLcode result = drive();
    if (failure_) std::rethrow_exception(failure_);
    if (result != CURLE_OK) {
      base::fail<NetworkError>("{}: {}", request_.url,
                               error_[0] != '\0' ? error_.data() : ::curl_easy_strerror(result));
    }
    ::curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &reply_.status);
    reply_.link = header("link");
    reply_.rate_limit = header("ratelimit");
    return std::move(reply_);
  }

 private:
  std::string header(const char* name) const {
    curl_header* found = nullptr;
    return ::curl_easy_header(easy_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK
               ? found->value
               : "";
  }

  template <typename Value>
  void set(CURLoption option, Value value) {
    const CURLcode result = ::curl_easy_setopt(easy_.get(), option, value);
    if (result != CURLE_OK) base::fail("{}: {}", request_.url, ::curl_easy_strerror(result));
  }

  void configure() {
    set(CURLOPT_URL, request_.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "larder");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, kMaxRedirects);
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request_.max_silence.count()));
    set(CURLOPT_BUFFERSIZE, kBufferBytes);
    set(CURLOPT_ERRORBUFFER, error_.data());
    set(CURLOPT_WRITEFUNCTION, &Transfer::receive);
    set(CURLOPT_WRITEDATA, this);
    if (!request_.use_proxy) set(CURLOPT_PROXY, "");
    // Unlike CURLOPT_RESUME_FROM, this accepts a server that sends the whole file instead.
    const std::string last = request_.end_byte > 0 ? std::to_string(request_.end_byte - 1) : "";
    if (request_.first_byte > 0 || request_.end_byte > 0)
      set(CURLOPT_RANGE, fmt::format("{}-{}", request_.first_byte, last).c_str());
    if (!request_.token.empty()) {
      // libcurl drops credentials when a redirect changes the host, the port or the scheme.
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request_.token.c_str());
    }
    if (!request_.json.empty()) {
      headers_.reset(::curl_slist_append(nullptr, "Content-Type: application/json"));
      set(CURLOPT_HTTPHEADER, headers_.get());
      set(CURLOPT_POSTFIELDS, request_.json.c_str());
    }
  }

  CURLcode drive() {
    CURLMcode state = ::curl_multi_add_handle(multi_.get(), easy_.get());
    while (state == CURLM_OK) {
      check_stop_signals();
      int count = 0;
      state = ::curl_multi_perform(multi_.get(), &count);
      if (state != CURLM_OK) break;
      if (const CURLMsg* done = ::curl_multi_info_read(multi_.get(), &count)) {
        return done->data.result;
      }
      state = ::curl_multi_poll(multi_.get(), nullptr, 0, kSignalCheckMilliseconds, nullptr);
    }
    base::fail("{}: {}", request_.url, ::curl_multi_strerror(state));
  }

  void take(std::string_view piece) {
    ::curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &reply_.status);
    if (request_.on_body && reply_.ok()) {
      request_.on_body(reply_.status, piece);
    } else if (reply_.body.append(piece).size() > kMaxKeptBodyBytes) {
      base::fail("{}: the reply is over {}", request_.url, base::format_bytes(kMaxKeptBodyBytes));
    }
  }

  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t bytes,
                             void* context) noexcept {
    auto& self = *static_cast<Transfer*>(context);
    try {
      self.take({data, bytes});
      return bytes;
    } catch (...) {
      self.failure_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  const HttpRequest& request_;
  HttpReply reply_;
  std::exception_ptr failure_;  // carried past libcurl's frames
  std::array<char, CURL_ERROR_SIZE> error_{};
  Owned<curl_slist, ::curl_slist_free_all> headers_;
  Owned<CURL, ::curl_easy_cleanup> easy_{::curl_easy_init()};
  Owned<CURLM, ::curl_multi_cleanup> multi_{::curl_multi_init()};
};

}  // namespace

HttpReply fetch(const HttpRequest& request) { return Transfer(request).run(); }

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const char letter : path) {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::isalnum(byte) != 0 || std::string_view("/-._~").find(letter) != std::string::npos) {
      escaped += letter;
    } else {
      escaped += fmt::format("%{:02X}", byte);
    }
  }
  return escaped;
}

std::string without_trailing_slashes(std::string_view url) {
  return std::string(url.substr(0, url.find_last_not_of('/') + 1));
}

}  // namespace larder::cli
