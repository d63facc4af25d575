#include "shared/base/listener.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "shared/base/error.h"

namespace larder::base {
namespace {

Listener describe(Descriptor socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (::getsockname(socket.get(), address, &length) != 0 ||
      ::getnameinfo(address, length, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    fail("cannot read the listening socket's address");
  }
  return {std::move(socket), storage.ss_family, host.data(),
          static_cast<std::uint16_t>(std::stoi(port.data()))};
}

}  // namespace

std::string Listener::url() const {
  if (family == AF_INET6) {
    return fmt::format("http://[{}]:{}", address == "::" ? "::1" : address, port);
  }
  return fmt::format("http://{}:{}", address == "0.0.0.0" ? "127.0.0.1" : address, port);
}

Listener listen_on(const std::string& host, std::uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    fail("cannot find host {}: {}", host, ::gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  // Of a name's addresses, IPv4 is the one that every client tries.
  const addrinfo* address = found;
  while (address != nullptr && address->ai_family != AF_INET) address = address->ai_next;
  if (address == nullptr) address = found;

  Descriptor socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(socket.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    if (errno == EADDRINUSE)
      fail("port {} of {} is in use; choose another with --port", port, host);
    fail_errno("cannot listen on port {} of {}", port, host);
  }
  return describe(std::move(socket));
}

Listener inherit_or_listen_on(const std::string& host, std::uint16_t port) {
  if (const char* number = std::getenv(kListenerVariable)) {
    Descriptor socket(std::stoi(number));
    ::fcntl(socket.get(), F_SETFD, FD_CLOEXEC);
    return describe(std::move(socket));
  }
  const int passed = ::sd_listen_fds(/*unset_environment=*/1);
  if (passed < 0) fail_with_code(-passed, "cannot take the socket that was passed");
  if (passed == 0) return listen_on(host, port);
  if (passed > 1 ||
      ::sd_is_socket_inet(SD_LISTEN_FDS_START, AF_UNSPEC, SOCK_STREAM, /*listening=*/1, 0) <= 0) {
    fail("a service must be passed exactly one socket, listening on TCP");
  }
  return describe(Descriptor(SD_LISTEN_FDS_START));
}

bool is_loopback(const std::string& address) {
  if (address == "localhost") return true;
  in_addr four{};
  if (::inet_pton(AF_INET, address.c_str(), &four) == 1) {
    return ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  in6_addr six{};
  return ::inet_pton(AF_INET6, address.c_str(), &six) == 1 &&
         (IN6_IS_ADDR_LOOPBACK(&six) ||
          (IN6_IS_ADDR_V4MAPPED(&six) && six.s6_addr[12] == IN_LOOPBACKNET));
}

}  // namespace larder::base
