// A real gateway whose compute and loader are played by the test, over the real wire.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "services/gateway/gateway.h"
#include "shared/base/instance.h"
#include "shared/wire/socket.h"

namespace larder::gateway {

// In test_model(), a byte's token is its value. These come after them.
inline constexpr wire::TokenId kEos = 256;
inline constexpr wire::TokenId kOtherEos = 257;
inline constexpr wire::TokenId kBos = 258;
inline constexpr std::uint32_t kVocabulary = 259;
inline constexpr std::uint32_t kContext = 131'072;

inline constexpr const char* kText = "/v1/completions";
inline constexpr const char* kChat = "/v1/chat/completions";

inline constexpr std::string_view kTemplate =
    "{% for m in messages %}{{ m.role }}:{{ m.content }}</s>{% endfor %}";

generation::Model test_model(std::string_view chat_template = kTemplate);

struct Response {
  int status = 0;
  std::string head;
  std::string body;
};

// A blocking HTTP client that shares no code with the server. It throws rather than hang.
class Client {
 public:
  explicit Client(std::uint16_t port);

  void send(std::string_view bytes);
  // GET, or POST if there is a body. Each of `headers` ends with CRLF.
  Client& ask(std::string_view path, std::string_view body = {}, std::string_view headers = {});

  Response read_head();
  std::string read_chunk();  // empty for the last
  Response read();
  std::string read_until_closed();

 private:
  bool fill();
  std::string take(std::size_t count);
  std::string take_through(std::string_view end);

  base::Descriptor socket_;
  std::string input_;
};

// Compute or the loader.
class ScriptedService {
 public:
  // Answers the gateway's first StatusQuery.
  ScriptedService(const std::string& endpoint, const wire::Message& status);

  // The next message, which must be of this kind.
  template <typename Kind>
  Kind expect() {
    return std::get<Kind>(receive());
  }

  void send(const wire::Message& message);
  // A token for each byte, after the request's own tokens.
  void say(const wire::Generate& request, std::string_view bytes);

 private:
  wire::Message receive();

  wire::Server server_;
  wire::Peer peer_;
};

class Harness {
 public:
  // The loader is not polled unless the test asks for that, since the test would have to answer.
  explicit Harness(Limits limits = {}, const std::vector<std::string>& api_keys = {},
                   std::chrono::milliseconds loader_poll = std::chrono::hours(1));
  ~Harness();

  // Each returns once /health shows the change.
  void start_services();
  void start_compute();
  void kill_compute();

  Client connect() const { return Client(listener_.port); }
  Client ask(std::string_view path, std::string_view body = {},
             std::string_view headers = {}) const;
  // Asks again and again.
  void await_status(int status, std::string_view path, std::string_view body = {}) const;

  std::optional<ScriptedService> compute;
  std::optional<ScriptedService> loader;

 private:
  base::Instance instance_;
  base::Listener listener_;
  http::Loop loop_;
  std::unique_ptr<Gateway> gateway_;
  std::thread thread_;
};

}  // namespace larder::gateway
