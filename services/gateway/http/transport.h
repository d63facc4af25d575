// What lies between a connection's HTTP and its socket. No call blocks. The socket is the caller's,
// and outlives the transport.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

namespace larder::gateway::http {

class Transport {
 public:
  enum class Handshake : std::uint8_t { kDone, kNeedsInput, kNeedsRoom, kFailed };

  virtual ~Transport() = default;

  // Called until it is done, and before any of the next three.
  virtual Handshake shake_hands() { return Handshake::kDone; }

  // Both give a count of bytes, which is zero if the socket must be waited for, and empty if the
  // connection has ended. A read of 16 KiB or more leaves nothing behind but in the socket. A write
  // is followed by one that starts with the bytes that it did not take.
  virtual std::optional<std::size_t> read(std::span<char> into) = 0;
  virtual std::optional<std::size_t> write(std::string_view bytes) = 0;
  virtual void end_output() = 0;

  // Without any, another process could go on with the socket alone.
  virtual bool has_state() const { return false; }

  // The client speaks plain HTTP where it should not, and may only be told so.
  virtual bool lacks_encryption() const { return false; }
};

using MakeTransport = std::function<std::unique_ptr<Transport>(int socket)>;

std::unique_ptr<Transport> plain_transport(int socket);

}  // namespace larder::gateway::http
