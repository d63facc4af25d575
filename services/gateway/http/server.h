// An HTTP/1.1 server on a Loop. It is used, and calls its handler and polls the replies, only on
// the loop's thread.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "services/gateway/http/loop.h"
#include "services/gateway/http/message.h"
#include "services/gateway/http/pool.h"
#include "services/gateway/http/transport.h"
#include "shared/base/listener.h"
#include "shared/base/units.h"

namespace larder::gateway::http {

struct Limits {
  std::size_t header_bytes = 16 * base::kKiB;
  std::size_t body_bytes = 8 * base::kMiB;
  std::size_t pool_bytes = 32 * base::kMiB;
  std::size_t media_pool_bytes = 0;  // beside that
  std::size_t connections = 2048;
  // Of those that have begun and not ended, since each takes memory. The oldest makes room.
  std::size_t handshakes = 256;
  std::chrono::milliseconds handshake = std::chrono::seconds(10);
  // For a whole request to arrive, and for a reader to take any byte of a reply.
  std::chrono::milliseconds idle = std::chrono::seconds(120);
  std::chrono::milliseconds heartbeat = std::chrono::seconds(5);
  // Many clients give up after five minutes. So after this long a stream gets its Head::reminder,
  // and a reply that has not begun gets a head of 200, with spaces as its heartbeats.
  std::chrono::milliseconds silence = std::chrono::minutes(4);
};

class Handler {
 public:
  virtual ~Handler() = default;

  // Sees a request before its body is read. A reply, which must be ready, turns it away.
  virtual std::unique_ptr<Reply> screen(const Request& request) = 0;

  // `wake` may be called at any later time, and never polls the reply before it returns.
  // `charge` starts as the request's size, and lasts until the socket has taken the whole reply.
  virtual std::unique_ptr<Reply> answer(Request request, const Task& wake, Charge& charge) = 0;

  // Words an error that the server found itself. The request holds what is known so far.
  virtual std::unique_ptr<Reply> refuse(const Request& request, int status,
                                        const std::string& message) = 0;
  // For whatever reply the request gets.
  virtual Headers reply_headers(const Request& request) = 0;
};

// Destroying it closes every connection.
class Server {
 public:
  Server(Loop& loop, const base::Listener& listener, Handler& handler, const Limits& limits);
  ~Server();

  // For later connections, in place of plain HTTP.
  void use_transport(MakeTransport make);
  // Starts to accept connections.
  void open();
  // Takes a connection that is between two requests.
  void adopt(base::Descriptor connection);
  // Accepts no more, and gives `pass_on` each connection once that is between two requests. It
  // closes its own descriptor then. One whose transport has a state is ended at that point instead.
  void hand_over(std::function<void(int)> pass_on);
  bool is_empty() const;

 private:
  class Acceptor;
  std::shared_ptr<Acceptor> acceptor_;
};

}  // namespace larder::gateway::http
