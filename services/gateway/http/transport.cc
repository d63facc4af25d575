#include "services/gateway/http/transport.h"

#include <sys/socket.h>

#include <cerrno>

namespace larder::gateway::http {
namespace {

std::optional<std::size_t> count_of(ssize_t result) {
  if (result >= 0) return result;
  if (errno == EAGAIN || errno == EINTR) return 0;
  return std::nullopt;
}

class PlainTransport final : public Transport {
 public:
  explicit PlainTransport(int socket) : socket_(socket) {}

  std::optional<std::size_t> read(std::span<char> into) override {
    const ssize_t result = ::recv(socket_, into.data(), into.size(), 0);
    return result == 0 ? std::nullopt : count_of(result);
  }

  std::optional<std::size_t> write(std::string_view bytes) override {
    return bytes.empty() ? 0 : count_of(::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
  }

  void end_output() override { ::shutdown(socket_, SHUT_WR); }

 private:
  int socket_;
};

}  // namespace

std::unique_ptr<Transport> plain_transport(int socket) {
  return std::make_unique<PlainTransport>(socket);
}

}  // namespace larder::gateway::http
