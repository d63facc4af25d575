#include "services/cli/http/client.h"

#include <curl/curl.h>

#include <array>
#include <cctype>
#include <exception>
#include <optional>

#include "services/cli/terminal/stop_signals.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

constexpr std::uint64_t kMaxKeptBodyBytes = 64 * base::kMiB;
constexpr long kConnectSeconds = 20;
constexpr long kOk = 200;
constexpr long kMaxRedirects = 10;
constexpr long kMostKeptConnections = 32;
constexpr long kBufferBytes = 256 * base::kKiB;
constexpr int kSignalCheckMilliseconds = 20;

template <typename Handle, auto kRelease>
struct Release {
  void operator()(Handle* handle) const { kRelease(handle); }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<Handle, Release<Handle, kRelease>>;

void check(CURLMcode code) {
  if (code != CURLM_OK) base::fail("libcurl: {}", ::curl_multi_strerror(code));
}

std::string_view origin_of(std::string_view url) {
  return url.substr(0, url.find('/', url.find("//") + 2));
}

}  // namespace

class HttpTransfer::Impl {
 public:
  Impl(CURLM* multi, HttpRequest request) : multi_(multi), request_(std::move(request)) {
    if (!easy_) base::fail("cannot start libcurl");
    configure();
    check(::curl_multi_add_handle(multi_, easy_.get()));
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() { ::curl_multi_remove_handle(multi_, easy_.get()); }

  void end(CURLcode result) { result_ = result; }
  bool done() const { return result_.has_value(); }

  HttpReply result() {
    const CURLcode result = result_.value();
    if (failure_) std::rethrow_exception(failure_);
    if (result != CURLE_OK) {
      const std::string message = fmt::format(
          "{}: {}", request_.url, error_[0] != '\0' ? error_.data() : ::curl_easy_strerror(result));
      if (result == CURLE_PEER_FAILED_VERIFICATION) throw UntrustedServer(message);
      throw NetworkError(message);
    }
    ::curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &reply_.status);
    reply_.link = header("link");
    reply_.rate_limit = header("ratelimit");
    const char* url = nullptr;
    long redirects = 0;
    ::curl_easy_getinfo(easy_.get(), CURLINFO_EFFECTIVE_URL, &url);
    ::curl_easy_getinfo(easy_.get(), CURLINFO_REDIRECT_COUNT, &redirects);
    reply_.from_elsewhere = redirects > 0 && origin_of(url) != origin_of(request_.url);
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
    set(CURLOPT_WRITEFUNCTION, &Impl::receive);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_PRIVATE, this);
    request_.trust.apply_to(easy_.get());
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

  // A proxy's or a portal's page comes with the status 200 too.
  void check_length() const {
    if (reply_.status != kOk || request_.file_bytes == 0) return;
    curl_off_t bytes = -1;
    ::curl_easy_getinfo(easy_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &bytes);
    if (bytes < 0 || static_cast<std::uint64_t>(bytes) == request_.file_bytes) return;
    base::fail<NetworkError>("{}: the reply has {} bytes, and the file has {}", request_.url, bytes,
                             request_.file_bytes);
  }

  void take(std::string_view piece) {
    ::curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &reply_.status);
    check_length();
    if (request_.on_body && reply_.ok()) {
      request_.on_body(reply_.status, piece);
    } else if (reply_.body.append(piece).size() > kMaxKeptBodyBytes) {
      base::fail("{}: the reply is over {}", request_.url, base::format_bytes(kMaxKeptBodyBytes));
    }
  }

  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t bytes,
                             void* context) noexcept {
    auto& self = *static_cast<Impl*>(context);
    try {
      self.take({data, bytes});
      return bytes;
    } catch (...) {
      self.failure_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  CURLM* multi_;
  HttpRequest request_;
  std::optional<CURLcode> result_;
  HttpReply reply_;
  std::exception_ptr failure_;  // carried past libcurl's frames
  std::array<char, CURL_ERROR_SIZE> error_{};
  Owned<curl_slist, ::curl_slist_free_all> headers_;
  Owned<CURL, ::curl_easy_cleanup> easy_{::curl_easy_init()};
};

HttpTransfer::HttpTransfer(HttpSession& session, HttpRequest request)
    : impl_(std::make_unique<Impl>(session.multi_, std::move(request))) {}

HttpTransfer::~HttpTransfer() = default;

bool HttpTransfer::done() const { return impl_->done(); }

HttpReply HttpTransfer::result() { return impl_->result(); }

HttpSession::HttpSession() : multi_(::curl_multi_init()) {
  if (multi_ == nullptr) base::fail("cannot start libcurl");
  // Streams of one HTTP/2 connection would share its window, and whatever limits its rate.
  ::curl_multi_setopt(multi_, CURLMOPT_PIPELINING, long{CURLPIPE_NOTHING});
  ::curl_multi_setopt(multi_, CURLMOPT_MAXCONNECTS, kMostKeptConnections);
}

HttpSession::~HttpSession() { ::curl_multi_cleanup(multi_); }

void HttpSession::run(bool wait) {
  if (wait) check(::curl_multi_poll(multi_, nullptr, 0, kSignalCheckMilliseconds, nullptr));
  check_stop_signals();
  int count = 0;
  check(::curl_multi_perform(multi_, &count));
  while (const CURLMsg* ended = ::curl_multi_info_read(multi_, &count)) {
    char* owner = nullptr;
    ::curl_easy_getinfo(ended->easy_handle, CURLINFO_PRIVATE, &owner);
    reinterpret_cast<HttpTransfer::Impl*>(owner)->end(ended->data.result);
  }
}

HttpReply HttpSession::fetch(const HttpRequest& request) {
  HttpTransfer transfer(*this, request);
  while (!transfer.done()) run(true);
  return transfer.result();
}

HttpReply fetch(const HttpRequest& request) { return HttpSession().fetch(request); }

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

std::string unescape(std::string_view text) {
  if (text.empty()) return "";  // to libcurl, a length of zero means a C string
  int length = 0;
  const Owned<char, ::curl_free> plain(
      ::curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &length));
  if (!plain) base::fail("libcurl cannot decode a URL");
  return {plain.get(), static_cast<std::size_t>(length)};
}

std::string without_trailing_slashes(std::string_view url) {
  return std::string(url.substr(0, url.find_last_not_of('/') + 1));
}

}  // namespace larder::cli
