// Requests and replies, as the routes see them.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace larder::gateway::http {

using Headers = std::map<std::string, std::string>;

struct Request {
  std::string id;  // drawn by the server
  std::string method;
  std::string path;                                         // without the query or a last slash
  std::string query;                                        // as it came, without the "?"
  std::map<std::string, std::string, std::less<>> headers;  // names in lower case
  std::string body;

  std::optional<std::string_view> header(std::string_view name) const;
  // Of the query, decoded. Empty if it has none.
  std::string parameter(std::string_view name) const;
};

// A "%" that no two hexadecimal digits follow stays.
std::string percent_decoded(std::string_view text);

struct Head {
  int status = 200;
  Headers headers = {{"Content-Type", "application/json"}};
  std::string heartbeat;  // body bytes that mean nothing, sent while the reply is silent
  std::string reminder;   // takes a heartbeat's place after each Limits::silence of them

  bool operator==(const Head&) const = default;
};

struct Part {
  std::optional<Head> head;  // in the first part, and in no other
  std::string bytes;
  bool last = true;
};

// Its connection owns it, on the loop's thread. A reply is pulled: it is polled only when the
// socket has taken the part before, so no output piles up behind a slow reader. It is destroyed
// after its last part, or as soon as the client has gone.
class Reply {
 public:
  virtual ~Reply() = default;

  // Empty if nothing is ready. The reply must then call its `wake` task when there may be more.
  virtual std::optional<Part> poll() = 0;
};

std::unique_ptr<Reply> whole_reply(std::string body, Head head = {});

// Of ASCII letters.
std::string lower_case(std::string_view text);

}  // namespace larder::gateway::http
