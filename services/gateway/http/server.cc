#include "services/gateway/http/server.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <deque>
#include <unordered_map>
#include <utility>
// Boost 1.81 needs <utility> first.
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/base/random_word.h"

namespace larder::gateway::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast::http;
using ErrorCode = boost::system::error_code;
using Socket = asio::ip::tcp::socket;
using Parser = beast::request_parser<beast::string_body>;

constexpr std::chrono::seconds kLinger(5);
constexpr std::chrono::milliseconds kAcceptRetry(100);
constexpr std::size_t kRefusedConnections = 64;  // told why; any more are only closed

constexpr std::size_t kFieldBytes = 200;  // a header's nodes, in the parser and in the Request
// Of a request that is being read, so that /health is answered while the pool is full.
constexpr std::size_t kUnchargedBytes = 4 * base::kKiB;

constexpr std::size_t kIdLetters = 20;

class Connection;

// What the connections share. It owns them, and their callbacks hold them weakly.
struct Site {
  Loop& loop;
  Handler& handler;
  Limits limits;
  Pool pool{limits.pool_bytes + limits.media_pool_bytes, limits.media_pool_bytes};
  std::array<char, 64 * base::kKiB> scratch{};
  std::unordered_map<const Connection*, std::shared_ptr<Connection>> connections;
  std::function<void(int)> pass_on;
  MakeTransport make_transport = plain_transport;
  std::deque<Connection*> handshakes;  // the oldest first
};

Request read_head(const Parser::value_type& message) {
  const std::string_view target = message.target();
  Request request{.id = "req_" + base::random_word(kIdLetters),
                  .method = message.method_string(),
                  .path = std::string(target.substr(0, target.find('?')))};
  if (target.size() > request.path.size()) request.query = target.substr(request.path.size() + 1);
  if (request.path.size() > 1 && request.path.ends_with('/')) request.path.pop_back();
  for (const auto& field : message) {
    std::string& value = request.headers[lower_case(field.name_string())];
    value.append(value.empty() ? "" : ", ").append(field.value());
  }
  return request;
}

// It always waits for input, even while it replies: that is how a disconnect is seen at once.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, Socket socket)
      : site_(site),
        socket_(std::move(socket)),
        transport_(site.make_transport(socket_.native_handle())),
        timer_(site.loop),
        charge_(site.pool),
        is_surplus_(site.connections.size() >= site.limits.connections) {}

  void start() {
    guarded([](Connection& self) {
      self.socket_.non_blocking(true);
      self.socket_.set_option(asio::ip::tcp::no_delay(true));
      self.close_after(self.site_.limits.handshake);
      self.shake_hands();
    })();
  }

  void leave_if_idle() {
    if (!site_.pass_on || !is_idle()) return;
    if (!transport_->has_state()) return pass_on();
    if (has_replied_) return hang_up();
    if (is_shaking_hands_) return;
    // A client tries again if a connection that it has used is closed, but not if a new one is.
    timer_.set(kLinger, guarded([](Connection& self) {
                 self.is_idle() ? self.hang_up() : self.close_after(self.site_.limits.idle);
               }));
  }

 private:
  // A callback that runs `step` if the connection is still open. A fault ends that one alone.
  Task guarded(void (*step)(Connection&)) {
    return [weak = weak_from_this(), step] {
      const auto self = weak.lock();
      if (!self) return;
      try {
        step(*self);
      } catch (const std::exception& error) {
        base::log_warning("{}: closing its connection: {}", self->id_, error.what());
        self->close();
      }
    };
  }

  void await(Socket::wait_type event, void (*step)(Connection&)) {
    socket_.async_wait(event, [task = guarded(step)](ErrorCode) { task(); });
  }

  void await_input() {
    await(Socket::wait_read, [](Connection& self) { self.read(); });
  }

  void close_after(std::chrono::milliseconds delay) {
    timer_.set(delay, guarded([](Connection& self) { self.close(); }));
  }

  void close() {
    charge_.lower_to(0);
    std::erase(site_.handshakes, this);
    site_.connections.erase(this);
  }

  // Closing with input unread would reset the connection, and the client could lose a reply.
  void hang_up() {
    parser_.reset();
    keep_alive_ = false;
    transport_->end_output();
    close_after(kLinger);
  }

  bool is_idle() const {
    return is_shaking_hands_ || (parser_ && !parser_->got_some() && input_.empty());
  }

  // Asio must let go of a descriptor that lives on elsewhere, or epoll would keep it.
  void pass_on() {
    parser_.reset();
    const base::Descriptor connection(socket_.release());
    site_.pass_on(connection.get());
    close();
  }

  void shake_hands() {
    using enum Transport::Handshake;
    const bool had_begun = transport_->has_state();
    const Transport::Handshake outcome = transport_->shake_hands();
    if (outcome == kFailed) return close();
    if (outcome == kDone) return begin();
    if (!had_begun && transport_->has_state()) site_.handshakes.push_back(this);
    if (site_.handshakes.size() > site_.limits.handshakes) site_.handshakes.front()->close();
    await(outcome == kNeedsInput ? Socket::wait_read : Socket::wait_write,
          [](Connection& self) { self.shake_hands(); });
    leave_if_idle();
  }

  void begin() {
    is_shaking_hands_ = false;
    std::erase(site_.handshakes, this);
    await_input();
    if (!is_surplus_) return next_request();
    refuse(503, fmt::format("more than {} connections", site_.limits.connections));
  }

  void next_request() {
    parser_ = std::make_unique<Parser>();
    parser_->header_limit(site_.limits.header_bytes);
    parser_->body_limit(site_.limits.body_bytes);
    head_bytes_ = 0;
    head_only_ = false;
    close_after(site_.limits.idle);
    parse();
    leave_if_idle();
  }

  void read() {
    const std::optional<std::size_t> count = transport_->read(site_.scratch);
    if (!count) return close();
    await_input();
    input_.append(site_.scratch.data(), *count);
    if (parser_) return parse();
    // What comes during a reply is the next request. Too much of it is dropped, not held.
    if (input_.size() > site_.limits.header_bytes) keep_alive_ = false;
    if (!keep_alive_) std::string().swap(input_);
  }

  void parse() {
    while (parser_ && !input_.empty()) {
      ErrorCode error;
      const std::size_t used = parser_->put(asio::buffer(input_), error);
      if (!request_) {
        const std::size_t fields = std::count(input_.data(), input_.data() + used, '\n');
        head_bytes_ += 2 * used + fields * kFieldBytes;
      }
      input_ = input_.substr(used);
      const bool need_more = error == beast::error::need_more;
      if (need_more && input_.size() > site_.limits.header_bytes) {
        return refuse_unparsed(beast::error::header_limit);
      }
      if (error && !need_more) return refuse_unparsed(error);
      const std::size_t held = head_bytes_ + parser_->get().body().size() + input_.size();
      const auto shortage = charge_.set(held - std::min(held, kUnchargedBytes), Stage::kStarting);
      if (shortage) return refuse(shortage->status, shortage->message);
      if (need_more) break;
      if (!request_ && parser_->is_header_done()) take_head();
      if (parser_ && parser_->is_done()) take_body();
    }
    input_.shrink_to_fit();
  }

  void note_head(const Parser::value_type& message) {
    request_ = read_head(message);
    id_ = request_->id;
    reply_headers_ = site_.handler.reply_headers(*request_);
  }

  void take_head() {
    note_head(parser_->get());
    head_only_ = request_->method == "HEAD";
    knows_chunks_ = parser_->get().version() >= 11;
    if (transport_->lacks_encryption())
      return refuse(400, "this port speaks HTTPS; write https:// in place of http://");
    if (auto refusal = site_.handler.screen(*request_)) {
      return begin_reply(std::move(refusal), parser_->is_done() && parser_->keep_alive());
    }
    if (knows_chunks_ && lower_case(request_->header("expect").value_or("")) == "100-continue") {
      output_ += "HTTP/1.1 100 Continue\r\n\r\n";
      wake();
    }
  }

  void take_body() {
    request_->body = std::move(parser_->get().body());
    begin_reply(site_.handler.answer(std::move(*request_),
                                     guarded([](Connection& self) { self.wake(); }), charge_),
                parser_->keep_alive());
  }

  void refuse_unparsed(const ErrorCode& error) {
    if (error == beast::error::body_limit) {
      refuse(413, "the body is larger than " + base::format_bytes(site_.limits.body_bytes));
    } else if (error == beast::error::header_limit) {
      refuse(431, "the headers are larger than " + base::format_bytes(site_.limits.header_bytes));
    } else {
      refuse(400, "not valid HTTP: " + error.message());
    }
  }

  void refuse(int status, const std::string& message) {
    charge_.lower_to(0);
    if (!parser_) parser_ = std::make_unique<Parser>();
    if (!request_) note_head(parser_->get());
    begin_reply(site_.handler.refuse(*request_, status, message), false);
  }

  void begin_reply(std::unique_ptr<Reply> reply, bool keep_alive) {
    reply_ = std::move(reply);
    keep_alive_ = keep_alive && knows_chunks_;
    parser_.reset();
    request_.reset();
    if (!keep_alive_) std::string().swap(input_);
    head_sent_ = false;
    await_silence();
    wake();
  }

  void await_silence() {
    timer_.set(head_sent_ ? site_.limits.heartbeat : site_.limits.silence,
               guarded([](Connection& self) { self.break_silence(); }));
  }

  // A reply that has not begun is taken to be JSON, which may start with any white space; a blank
  // line would stop a reader of JSON lines. Without chunks a client could not tell that it later
  // broke off, so then it stays silent.
  void break_silence() {
    if (!head_sent_ && !knows_chunks_) return;
    if (!head_sent_) frame_head({.heartbeat = " "}, {.last = false});
    silent_for_ += site_.limits.heartbeat;
    const bool reminds = silent_for_ >= site_.limits.silence && !reminder_.empty();
    if (reminds) silent_for_ = {};
    frame_body(reminds ? reminder_ : heartbeat_);
    wake();
  }

  // One write a turn of the loop, so that a long reply keeps nobody else waiting.
  void wake() {
    if (std::exchange(write_due_, true)) return;
    site_.loop.post(guarded([](Connection& self) { self.write(); }));
  }

  void write() {
    write_due_ = false;
    if (output_.empty() && reply_) {
      if (const auto part = reply_->poll()) frame(*part);
    }
    if (output_.empty() && !ending_) return;
    const auto count = transport_->write(std::string_view(output_).substr(written_));
    if (!count) return close();
    written_ += *count;
    if (written_ < output_.size()) {
      write_due_ = true;
      close_after(site_.limits.idle);
      return await(Socket::wait_write, [](Connection& self) { self.write(); });
    }
    std::string().swap(output_);
    written_ = 0;
    if (std::exchange(ending_, false)) return end_reply();
    if (!reply_) return;
    await_silence();
    wake();
  }

  void frame(const Part& part) {
    // If the head that was sent early proves wrong, the reply breaks off for want of a last chunk.
    const bool breaks_off = part.head && head_sent_ && *part.head != Head{};
    if (part.head && !head_sent_) frame_head(*part.head, part);
    frame_body(part.bytes);
    if (!part.bytes.empty()) silent_for_ = {};
    if (!part.last && !breaks_off) return;
    if (breaks_off) {
      keep_alive_ = false;
    } else if (chunked_ && !head_only_) {
      output_ += "0\r\n\r\n";
    }
    reply_.reset();
    ending_ = true;
  }

  void frame_head(const Head& head, const Part& first) {
    const std::string_view reason = beast::obsolete_reason(beast::int_to_status(head.status));
    output_ += fmt::format("HTTP/1.1 {} {}\r\n", head.status, reason);
    Headers headers = head.headers;
    headers.merge(std::exchange(reply_headers_, {}));
    for (const auto& [name, value] : headers) output_ += fmt::format("{}: {}\r\n", name, value);
    chunked_ = !first.last && knows_chunks_;
    if (chunked_) output_ += "Transfer-Encoding: chunked\r\n";
    if (first.last && head.status != 204)
      output_ += fmt::format("Content-Length: {}\r\n", first.bytes.size());
    if (site_.pass_on && transport_->has_state()) keep_alive_ = false;
    output_ += keep_alive_ ? "\r\n" : "Connection: close\r\n\r\n";
    heartbeat_ = head.heartbeat;
    reminder_ = head.reminder;
    head_sent_ = true;
  }

  void frame_body(const std::string& bytes) {
    if (bytes.empty() || head_only_) return;
    output_ += chunked_ ? fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes) : bytes;
  }

  void end_reply() {
    has_replied_ = true;
    charge_.lower_to(0);
    // A request that has begun to arrive cannot be passed on, and must not meet the old settings.
    if (keep_alive_ && (!site_.pass_on || input_.empty())) return next_request();
    hang_up();
  }

  Site& site_;
  Socket socket_;
  std::unique_ptr<Transport> transport_;
  Timer timer_;
  Charge charge_;
  bool is_surplus_;
  bool is_shaking_hands_ = true;
  bool has_replied_ = false;

  std::string input_;
  std::unique_ptr<Parser> parser_;  // while a request is being read
  std::optional<Request> request_;  // once its head is
  std::string id_ = "before a request";
  Headers reply_headers_;
  std::size_t head_bytes_ = 0;
  bool head_only_ = false;
  bool knows_chunks_ = false;
  bool keep_alive_ = false;

  std::unique_ptr<Reply> reply_;  // until its last part is in output_
  std::string heartbeat_;
  std::string reminder_;
  std::chrono::milliseconds silent_for_{};  // but for heartbeats
  std::string output_;
  std::size_t written_ = 0;
  bool head_sent_ = false;
  bool chunked_ = false;
  bool ending_ = false;
  bool write_due_ = false;
};

}  // namespace

class Server::Acceptor : public std::enable_shared_from_this<Acceptor> {
 public:
  Acceptor(Loop& loop, const base::Listener& listener, Handler& handler, const Limits& limits)
      : site_{loop, handler, limits},
        protocol_(listener.family == AF_INET ? asio::ip::tcp::v4() : asio::ip::tcp::v6()),
        socket_(loop.context(), protocol_, ::fcntl(listener.socket.get(), F_DUPFD_CLOEXEC, 0)),
        retry_(loop) {}

  bool is_empty() const { return site_.connections.empty(); }

  void use_transport(MakeTransport make) { site_.make_transport = std::move(make); }

  void adopt(base::Descriptor connection) {
    add(Socket(site_.loop.context(), protocol_, ::fcntl(connection.get(), F_DUPFD_CLOEXEC, 0)));
  }

  void hand_over(std::function<void(int)> pass_on) {
    site_.pass_on = std::move(pass_on);
    retry_.cancel();
    socket_.close();
    for (const auto& [key, connection] : std::unordered_map(site_.connections))
      connection->leave_if_idle();
  }

  void accept() {
    socket_.async_accept([weak = weak_from_this()](ErrorCode error, Socket socket) {
      if (const auto self = weak.lock()) self->admit(error, std::move(socket));
    });
  }

 private:
  void admit(const ErrorCode& error, Socket socket) {
    if (!error) add(std::move(socket));
    if (!socket_.is_open()) return;
    if (error) {
      base::log_warning("cannot accept a connection: {}", error.message());
      return retry_.set(kAcceptRetry, [this] { accept(); });
    }
    accept();
  }

  void add(Socket socket) {
    ::fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);  // or a successor would keep it open
    if (site_.connections.size() >= site_.limits.connections + kRefusedConnections) return;
    const auto connection = std::make_shared<Connection>(site_, std::move(socket));
    site_.connections.emplace(connection.get(), connection);
    connection->start();
  }

  Site site_;
  asio::ip::tcp protocol_;
  asio::ip::tcp::acceptor socket_;
  Timer retry_;
};

Server::Server(Loop& loop, const base::Listener& listener, Handler& handler, const Limits& limits)
    : acceptor_(std::make_shared<Acceptor>(loop, listener, handler, limits)) {}

Server::~Server() = default;

void Server::use_transport(MakeTransport make) { acceptor_->use_transport(std::move(make)); }

void Server::open() { acceptor_->accept(); }

void Server::adopt(base::Descriptor connection) try {
  acceptor_->adopt(std::move(connection));
} catch (const std::exception& error) {
  base::log_warning("cannot take over a connection: {}", error.what());
}

void Server::hand_over(std::function<void(int)> pass_on) {
  acceptor_->hand_over(std::move(pass_on));
}

bool Server::is_empty() const { return acceptor_->is_empty(); }

}  // namespace larder::gateway::http
