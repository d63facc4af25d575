// A Unix socket that carries short texts, each whole. It tells at once when the other end has gone,
// and it can be passed to another process, which is why a swap uses it and not ZeroMQ. It owns its
// descriptor.
#pragma once

#include <sys/un.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shared/base/descriptor.h"

namespace larder::base {

// Throws if the path is too long for one.
sockaddr_un socket_address(const std::filesystem::path& path);

class LocalSocket {
 public:
  static constexpr std::size_t kMaxDescriptors = 250;  // with one text; Linux allows 253

  explicit LocalSocket(Descriptor socket) : socket_(std::move(socket)) {}

  // Replaces whatever is at the path.
  static LocalSocket listen(const std::filesystem::path& path);
  // Empty if nobody listens.
  static std::optional<LocalSocket> connect(const std::filesystem::path& path);
  static std::pair<LocalSocket, LocalSocket> pair();

  int descriptor() const { return socket_.get(); }

  // Whether accept() or receive() would now return without waiting.
  bool wait(std::chrono::milliseconds timeout) const;

  LocalSocket accept() const;

  // False if the other end has gone. `text` is not empty.
  bool send(std::string_view text, std::span<const int> descriptors = {}) const;

  // Empty if the other end has gone.
  std::string receive() const;
  std::string receive(std::vector<Descriptor>& descriptors) const;

 private:
  Descriptor socket_;
};

}  // namespace larder::base
