// ZeroMQ sockets that carry Messages. A socket belongs to one thread, and sending never blocks.
// A frame that does not decode is logged and dropped.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "shared/base/listener.h"
#include "shared/wire/key.h"
#include "shared/wire/messages.h"

namespace larder::wire {

using Peer = std::string;  // a client's routing id, new with each connection

struct Received {
  Peer peer;
  Message message;
};

// A service's end.
class Server {
 public:
  explicit Server(const std::string& endpoint);
  // A worker's, over TCP. A peer that sends a longer frame is cut off.
  Server(const base::Listener& listener, const std::optional<Key>& key, std::uint64_t most_bytes);
  ~Server();

  std::optional<Received> try_receive();

  // False if the peer has gone.
  bool send(const Peer& peer, const Message& message);

  // Waits a little for what was sent to leave, which destruction does not. Nothing may follow.
  void close();

  // Until a message is waiting, a descriptor that is not -1 is readable, or the time is up.
  void wait(std::optional<std::chrono::milliseconds> timeout, int descriptor = -1, int other = -1);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// A client's end. It connects, and reconnects, in the background; what is sent in between waits.
class Client {
 public:
  explicit Client(const std::string& endpoint);
  // To a worker at HOST:PORT. What is sent without a connection does not wait.
  Client(const std::string& address, const std::optional<Key>& key);
  ~Client();

  // False if it was dropped.
  bool send(const Message& message);

  // With a worker: drops all that is under way. ZeroMQ gives up for good after a refused handshake.
  void reconnect();

  // Empty if none comes in time. Throws if it does not decode.
  std::optional<Message> receive(std::chrono::milliseconds timeout);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace larder::wire
