// JSON text that is made as it is sent. An answer with log-probabilities is tens of times larger
// as text than as tokens, and must neither sit in memory nor keep the loop busy. One reply owns it,
// and one thread at a time uses it.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "services/gateway/http/message.h"

namespace larder::gateway::api {

inline constexpr std::size_t kPartBytes = 64 * 1024;
// What a reply's JSON takes while it waits for the socket: a part, and the item that overran it.
inline constexpr std::size_t kReplyBytes = kPartBytes + kPartBytes / 2;

// Without the quotes. Bytes that are not UTF-8 become U+FFFD.
std::string escape(std::string_view text);
std::string quote(std::string_view text);
// At least the size of escape(utf8), without making it.
std::size_t escaped_bytes(std::string_view utf8);

class Document : public http::Reply {
 public:
  using Item = std::function<std::string(std::size_t)>;

  Document& text(std::string json);
  // The same for a long text, which it shares and does not copy whole.
  Document& text(std::shared_ptr<const std::string> json);
  // "[item(0),item(1),...]"
  Document& list(std::size_t count, Item item);
  // One string, joined from pieces of whole characters.
  Document& string(std::size_t count, Item piece);

  // All that is left.
  std::string take_all();

  std::optional<http::Part> poll() override;

 private:
  struct Run {
    std::size_t count;
    Item item;
    std::size_t done = 0;
  };

  std::string take(std::size_t enough_bytes);

  std::deque<Run> runs_;
  bool begun_ = false;
};

}  // namespace larder::gateway::api
