#include "services/cli/http/tunnel.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <memory>
#include <thread>

#include "shared/base/error.h"
#include "shared/base/listener.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

constexpr long kTunnelConnectSeconds = 20;
constexpr std::chrono::milliseconds kAcceptPause(100);

// The server's side of one connection.
class Upstream {
 public:
  Upstream(const std::string& url, const Trust& trust) {
    CURL* easy = easy_.get();
    if (easy == nullptr) base::fail("cannot start libcurl");
    trust.apply_to(easy);
    ::curl_easy_setopt(easy, CURLOPT_URL, url.c_str());
    ::curl_easy_setopt(easy, CURLOPT_PROXY, "");
    ::curl_easy_setopt(easy, CURLOPT_CONNECT_ONLY, 1L);
    ::curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, kTunnelConnectSeconds);
    ::curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    const CURLcode result = ::curl_easy_perform(easy);
    if (result != CURLE_OK) base::fail("{}: {}", url, ::curl_easy_strerror(result));
    ::curl_easy_getinfo(easy, CURLINFO_ACTIVESOCKET, &socket_);
  }

  // Until either side ends. The gateway always reads, so neither wait for room can be for ever.
  void relay(int client) {
    std::array<pollfd, 2> sides{{{client, POLLIN, 0}, {socket_, POLLIN, 0}}};
    while (pass_down(client) && TEMP_FAILURE_RETRY(::poll(sides.data(), sides.size(), -1)) > 0) {
      if (sides[0].revents != 0 && !pass_up(client)) return;
    }
  }

 private:
  bool pass_up(int client) {
    const ssize_t got = TEMP_FAILURE_RETRY(::read(client, buffer_.data(), buffer_.size()));
    for (ssize_t done = 0; done < got;) {
      std::size_t sent = 0;
      const CURLcode result = ::curl_easy_send(easy_.get(), &buffer_[done], got - done, &sent);
      if (result != CURLE_OK && result != CURLE_AGAIN) return false;
      done += static_cast<ssize_t>(sent);
      if (pollfd room{socket_, POLLOUT, 0}; result == CURLE_AGAIN) ::poll(&room, 1, -1);
    }
    return got > 0;
  }

  // All that there is, since poll() does not see what libcurl has decrypted already.
  bool pass_down(int client) {
    while (true) {
      std::size_t got = 0;
      const CURLcode result = ::curl_easy_recv(easy_.get(), buffer_.data(), buffer_.size(), &got);
      if (result != CURLE_OK || got == 0) return result == CURLE_AGAIN;
      if (::send(client, buffer_.data(), got, MSG_NOSIGNAL) != static_cast<ssize_t>(got))
        return false;
    }
  }

  std::unique_ptr<CURL, decltype(&::curl_easy_cleanup)> easy_{::curl_easy_init(),
                                                              ::curl_easy_cleanup};
  curl_socket_t socket_ = CURL_SOCKET_BAD;
  std::array<char, 64 * base::kKiB> buffer_{};
};

void serve_client(const base::Descriptor& client, const std::string& url, const Trust& trust) try {
  const int on = 1;
  ::setsockopt(client.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  Upstream(url, trust).relay(client.get());
} catch (const std::exception& error) {
  const std::string reply = fmt::format(
      "HTTP/1.1 502 Bad Gateway\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n{}\n",
      error.what());
  ::send(client.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
  // Closing with input unread would reset the connection, and the client could lose the reply.
  ::shutdown(client.get(), SHUT_WR);
  for (std::array<char, 4 * base::kKiB> unread{};
       ::read(client.get(), unread.data(), unread.size()) > 0;) {
  }
}

[[noreturn]] void serve_tunnel(const base::Listener& listener, const std::string& url,
                               const Trust& trust, pid_t parent) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) std::_Exit(EXIT_SUCCESS);
  ::setsid();  // Ctrl-C is for the program
  const base::Descriptor nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    ::dup2(nothing.get(), stream);
  while (true) try {
      base::Descriptor client(::accept(listener.socket.get(), nullptr, nullptr));
      if (!client) base::fail_errno("cannot accept a connection");
      std::thread(serve_client, std::move(client), url, trust).detach();
    } catch (const std::exception&) {
      std::this_thread::sleep_for(kAcceptPause);  // for descriptors or threads to come free
    }
}

}  // namespace

std::string open_tunnel(const std::string& url, const Trust& trust) {
  const base::Listener listener = base::listen_on("127.0.0.1", 0);
  ::curl_global_init(CURL_GLOBAL_DEFAULT);  // before there are threads
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) base::fail_errno("cannot start a tunnel to {}", url);
  if (child == 0) serve_tunnel(listener, url, trust, parent);
  const std::size_t path = url.find('/', url.find("//") + 2);
  return listener.url() + (path == std::string::npos ? "" : url.substr(path));
}

}  // namespace larder::cli
