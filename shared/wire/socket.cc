#include "shared/wire/socket.h"

#include <fcntl.h>

#include <array>
#include <zmq_addon.hpp>

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/wire/codec.h"

namespace larder::wire {
namespace {

constexpr int kReconnectMs = 10;
constexpr int kRemoteReconnectMs = 200;
constexpr int kPingMs = 500;
constexpr int kHandshakeMs = 2000;
constexpr int kLastWordsMs = 200;
constexpr int kLostPeerMs = 30'000;

struct Socket {
  explicit Socket(zmq::socket_type type) { open(type); }

  void open(zmq::socket_type type) {
    socket = zmq::socket_t(context, type);
    socket.set(zmq::sockopt::linger, 0);
    // A full queue would drop tokens. The requests in flight bound what can pile up.
    socket.set(zmq::sockopt::sndhwm, 0);
    socket.set(zmq::sockopt::rcvhwm, 0);
  }

  bool send(const Message& message) {
    encode(message, sent);
    return socket.send(zmq::buffer(sent), zmq::send_flags::dontwait).has_value();
  }

  zmq::context_t context;
  zmq::socket_t socket;
  std::string sent;
  zmq::message_t received;
};

}  // namespace

struct Server::State : Socket {
  State() : Socket(zmq::socket_type::router) {
    socket.set(zmq::sockopt::router_mandatory, true);
    // After a failed send() ZeroMQ waits for the connection to break, which a passing lack of
    // memory does not bring about. A ping makes both ends write again; a handshake is started
    // afresh.
    socket.set(zmq::sockopt::heartbeat_ivl, kPingMs);
    socket.set(zmq::sockopt::heartbeat_timeout, 0);
    socket.set(zmq::sockopt::handshake_ivl, kHandshakeMs);
  }

  void bind(const std::string& endpoint) try {
    socket.bind(endpoint);
  } catch (const zmq::error_t& error) {
    base::fail("cannot listen at {}: {}", endpoint, error.what());
  }

  void require(const Key& key) {
    socket.set(zmq::sockopt::curve_server, true);
    socket.set(zmq::sockopt::curve_secretkey, key.secret_half);
    socket.set(zmq::sockopt::zap_domain, "larder");
    doorman = zmq::socket_t(context, zmq::socket_type::rep);
    doorman.set(zmq::sockopt::linger, 0);
    doorman.bind("inproc://zeromq.zap.01");
    ::zmq_z85_decode(admitted.data(), key.public_half.c_str());
  }

  // ZeroMQ's RFC 27. Without it, knowing the public half would be enough.
  void answer_door() {
    constexpr std::size_t kId = 1, kAddress = 3, kClientKey = 6;
    for (zmq::multipart_t request; doorman && request.recv(doorman, ZMQ_DONTWAIT);) {
      const bool admits = request.size() > kClientKey &&
                          request[kClientKey] == zmq::message_t(admitted.data(), admitted.size());
      if (!admits)
        base::log_warning("refused {}, which has another key", request.peekstr(kAddress));
      zmq::multipart_t reply;
      for (const std::string& frame :
           std::array<std::string, 6>{"1.0", request.peekstr(kId), admits ? "200" : "400"})
        reply.addstr(frame);
      reply.send(doorman);
    }
  }

  zmq::socket_t doorman;
  std::array<std::uint8_t, 32> admitted{};
};

Server::Server(const std::string& endpoint) : state_(std::make_unique<State>()) {
  state_->bind(endpoint);
}

Server::Server(const base::Listener& listener, const std::optional<Key>& key,
               std::uint64_t most_bytes)
    : state_(std::make_unique<State>()) {
  if (key) state_->require(*key);
  state_->socket.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(most_bytes));
  state_->socket.set(zmq::sockopt::tcp_maxrt, kLostPeerMs);
  const int own = ::fcntl(listener.socket.get(), F_DUPFD_CLOEXEC, 0);  // ZeroMQ closes it
  if (own < 0 || ::fcntl(own, F_SETFL, O_NONBLOCK) != 0) base::fail_errno("cannot take the socket");
  state_->socket.set(zmq::sockopt::use_fd, own);
  state_->bind(fmt::format("tcp://*:{}", listener.port));  // which is only a name for it now
}

Server::~Server() = default;

std::optional<Received> Server::try_receive() {
  state_->answer_door();
  zmq::message_t peer;
  zmq::message_t& frame = state_->received;
  frame.rebuild();
  while (state_->socket.recv(peer, zmq::recv_flags::dontwait)) {
    do {
      std::ignore = state_->socket.recv(frame);
    } while (frame.more());
    try {
      return Received{peer.to_string(), decode(frame.to_string_view())};
    } catch (const base::Error& error) {
      base::log_error("{}", error.what());
    }
  }
  return std::nullopt;
}

bool Server::send(const Peer& peer, const Message& message) {
  try {
    if (!state_->socket.send(zmq::buffer(peer),
                             zmq::send_flags::sndmore | zmq::send_flags::dontwait)) {
      return false;
    }
  } catch (const zmq::error_t& error) {
    if (error.num() == EHOSTUNREACH) return false;
    throw;
  }
  state_->send(message);
  return true;
}

void Server::close() {
  state_->socket.set(zmq::sockopt::linger, kLastWordsMs);
  state_.reset();
}

void Server::wait(std::optional<std::chrono::milliseconds> timeout, int descriptor, int other) {
  std::array<zmq_pollitem_t, 4> items{{{state_->socket.handle(), 0, ZMQ_POLLIN, 0}}};
  int count = 1;
  for (const int each : {descriptor, other}) {
    if (each >= 0) items.at(count++) = {nullptr, each, ZMQ_POLLIN, 0};
  }
  if (state_->doorman) items.at(count++) = {state_->doorman.handle(), 0, ZMQ_POLLIN, 0};
  if (zmq_poll(items.data(), count, timeout ? timeout->count() : -1) < 0 && errno != EINTR)
    base::fail_errno("cannot wait for a message");
}

struct Client::State : Socket {
  State() : Socket(zmq::socket_type::dealer) {}

  std::string address;
  std::optional<Key> key;
};

Client::Client(const std::string& endpoint) : state_(std::make_unique<State>()) {
  state_->socket.set(zmq::sockopt::reconnect_ivl, kReconnectMs);
  state_->socket.connect(endpoint);
}

Client::Client(const std::string& address, const std::optional<Key>& key)
    : state_(std::make_unique<State>()) {
  state_->address = address;
  state_->key = key;
  reconnect();
}

Client::~Client() = default;

void Client::reconnect() try {
  state_->open(zmq::socket_type::dealer);
  zmq::socket_t& socket = state_->socket;
  socket.set(zmq::sockopt::immediate, true);
  socket.set(zmq::sockopt::reconnect_ivl, kRemoteReconnectMs);
  // A name gets its IPv4 address, as it does where the worker listens.
  socket.set(zmq::sockopt::ipv6, state_->address.starts_with('['));
  if (const std::optional<Key>& key = state_->key) {
    socket.set(zmq::sockopt::curve_serverkey, key->public_half);
    socket.set(zmq::sockopt::curve_publickey, key->public_half);
    socket.set(zmq::sockopt::curve_secretkey, key->secret_half);
  }
  socket.connect("tcp://" + state_->address);
} catch (const zmq::error_t& error) {
  base::fail("cannot connect to {}: {}", state_->address, error.what());
}

bool Client::send(const Message& message) { return state_->send(message); }

std::optional<Message> Client::receive(std::chrono::milliseconds timeout) {
  state_->socket.set(zmq::sockopt::rcvtimeo, static_cast<int>(timeout.count()));
  if (!state_->socket.recv(state_->received)) return std::nullopt;
  return decode(state_->received.to_string_view());
}

}  // namespace larder::wire
