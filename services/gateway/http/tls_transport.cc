#include "services/gateway/http/tls_transport.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <cassert>

#include "shared/base/error.h"
#include "shared/base/log.h"

namespace larder::gateway::http {
namespace {

constexpr std::size_t kMostBytesAWrite = 256 * base::kKiB;

class TlsTransport final : public Transport {
 public:
  TlsTransport(SSL_CTX* context, int socket)
      : context_(context), socket_(socket), bare_(plain_transport(socket)) {}

  Handshake shake_hands() override {
    // The first byte tells TLS from HTTP, and a client that sends none costs no session.
    if (!session_) {
      char first = 0;
      const ssize_t got = ::recv(socket_, &first, 1, MSG_PEEK);
      if (got < 0 && (errno == EAGAIN || errno == EINTR)) return Handshake::kNeedsInput;
      if (got <= 0) return Handshake::kFailed;
      if (first != SSL3_RT_HANDSHAKE) return Handshake::kDone;
      begin_session();
    }
    ::ERR_clear_error();
    switch (::SSL_get_error(session_.get(), ::SSL_accept(session_.get()))) {
      case SSL_ERROR_NONE: return Handshake::kDone;
      case SSL_ERROR_WANT_READ: return Handshake::kNeedsInput;
      case SSL_ERROR_WANT_WRITE: return Handshake::kNeedsRoom;
      default:
        base::log_debug("a TLS handshake failed: {}", tls::take_error());
        return Handshake::kFailed;
    }
  }

  // One record, since OpenSSL does not read ahead.
  std::optional<std::size_t> read(std::span<char> into) override {
    if (!session_) return bare_->read(into);
    assert(into.size() >= SSL3_RT_MAX_PLAIN_LENGTH);
    std::size_t count = 0;
    ::ERR_clear_error();
    if (::SSL_read_ex(session_.get(), into.data(), into.size(), &count) == 1) return count;
    return must_wait() ? std::optional<std::size_t>(0) : std::nullopt;
  }

  std::optional<std::size_t> write(std::string_view bytes) override {
    if (!session_) return bare_->write(bytes);
    std::size_t taken = 0;
    for (std::size_t count = 0; taken < std::min(bytes.size(), kMostBytesAWrite); taken += count) {
      ::ERR_clear_error();
      if (::SSL_write_ex(session_.get(), bytes.data() + taken, bytes.size() - taken, &count) != 1)
        return must_wait() ? std::optional(taken) : std::nullopt;
    }
    return taken;
  }

  void end_output() override {
    if (session_) ::SSL_shutdown(session_.get());
    bare_->end_output();
  }

  bool has_state() const override { return session_ != nullptr; }
  bool lacks_encryption() const override { return session_ == nullptr; }

 private:
  void begin_session() {
    session_.reset(::SSL_new(context_));
    if (!session_ || ::SSL_set_fd(session_.get(), socket_) != 1)
      base::fail("OpenSSL: {}", tls::take_error());
    SSL_set_mode(session_.get(), SSL_MODE_ENABLE_PARTIAL_WRITE |
                                     SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                     SSL_MODE_RELEASE_BUFFERS);
    // Or one read would go on for as long as a client sent records without data.
    SSL_clear_mode(session_.get(), SSL_MODE_AUTO_RETRY);
  }

  // After a read or a write that failed.
  bool must_wait() const {
    const int error = ::SSL_get_error(session_.get(), 0);
    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
  }

  SSL_CTX* context_;
  int socket_;
  std::unique_ptr<Transport> bare_;
  std::unique_ptr<SSL, decltype(&::SSL_free)> session_{nullptr, ::SSL_free};
};

}  // namespace

MakeTransport tls_transports(const tls::Credentials& credentials) {
  return [context = credentials.context](int socket) {
    return std::make_unique<TlsTransport>(context.get(), socket);
  };
}

}  // namespace larder::gateway::http
