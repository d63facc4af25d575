#include "shared/base/local_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cassert>
#include <cstring>

#include "shared/base/error.h"

namespace larder::base {
namespace {

constexpr int kType = SOCK_SEQPACKET | SOCK_CLOEXEC;
constexpr std::size_t kMaxTextBytes = 8192;  // a path and a sentence

struct Control {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(LocalSocket::kMaxDescriptors * sizeof(int))> bytes{};
};

Descriptor open_socket() {
  Descriptor socket(::socket(AF_UNIX, kType, 0));
  if (!socket) fail_errno("cannot open a socket");
  return socket;
}

}  // namespace

sockaddr_un socket_address(const std::filesystem::path& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.native().size() >= sizeof address.sun_path) {
    fail("{} is too long for a socket; shorten the instance's name or XDG_RUNTIME_DIR",
         path.string());
  }
  path.native().copy(address.sun_path, sizeof address.sun_path);
  return address;
}

LocalSocket LocalSocket::listen(const std::filesystem::path& path) {
  const sockaddr_un address = socket_address(path);
  Descriptor socket = open_socket();
  std::filesystem::remove(path);
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    fail_errno("cannot listen at {}", path.string());
  }
  return LocalSocket(std::move(socket));
}

std::optional<LocalSocket> LocalSocket::connect(const std::filesystem::path& path) {
  const sockaddr_un address = socket_address(path);
  Descriptor socket = open_socket();
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
    return LocalSocket(std::move(socket));
  }
  if (errno != ENOENT && errno != ECONNREFUSED) fail_errno("cannot connect to {}", path.string());
  return std::nullopt;
}

std::pair<LocalSocket, LocalSocket> LocalSocket::pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, kType, 0, ends.data()) != 0) fail_errno("cannot open a socket pair");
  return {LocalSocket(Descriptor(ends[0])), LocalSocket(Descriptor(ends[1]))};
}

bool LocalSocket::wait(std::chrono::milliseconds timeout) const {
  pollfd watched{.fd = descriptor(), .events = POLLIN};
  const long ready = TEMP_FAILURE_RETRY(::poll(&watched, 1, timeout.count()));
  if (ready < 0) fail_errno("cannot wait on a socket");
  return ready > 0;
}

LocalSocket LocalSocket::accept() const {
  Descriptor socket(TEMP_FAILURE_RETRY(::accept4(descriptor(), nullptr, nullptr, SOCK_CLOEXEC)));
  if (!socket) fail_errno("cannot accept a connection");
  return LocalSocket(std::move(socket));
}

bool LocalSocket::send(std::string_view text, std::span<const int> descriptors) const {
  assert(descriptors.size() <= kMaxDescriptors);
  iovec part{const_cast<char*>(text.data()), text.size()};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  Control control;
  if (!descriptors.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {.cmsg_len = CMSG_LEN(descriptors.size_bytes()),
               .cmsg_level = SOL_SOCKET,
               .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  return TEMP_FAILURE_RETRY(::sendmsg(descriptor(), &message, MSG_NOSIGNAL)) >= 0;
}

std::string LocalSocket::receive() const {
  std::vector<Descriptor> unwanted;
  return receive(unwanted);
}

std::string LocalSocket::receive(std::vector<Descriptor>& descriptors) const {
  std::string text(kMaxTextBytes, '\0');
  iovec part{text.data(), text.size()};
  Control control;
  msghdr message{.msg_iov = &part,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = control.bytes.size()};
  const long bytes = TEMP_FAILURE_RETRY(::recvmsg(descriptor(), &message, MSG_CMSG_CLOEXEC));
  if (bytes < 0) return {};
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    std::vector<int> numbers((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(numbers.data(), CMSG_DATA(header), numbers.size() * sizeof(int));
    for (const int number : numbers) descriptors.emplace_back(number);
  }
  if ((message.msg_flags & MSG_CTRUNC) != 0) fail("cannot take more files; raise `ulimit -n`");
  text.resize(bytes);
  return text;
}

}  // namespace larder::base
