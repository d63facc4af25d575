#include "services/gateway/http/message.h"

#include <charconv>
#include <utility>

#include "shared/base/spelling.h"

namespace larder::gateway::http {
namespace {

class WholeReply : public Reply {
 public:
  explicit WholeReply(Part part) : part_(std::move(part)) {}

  std::optional<Part> poll() override { return std::exchange(part_, std::nullopt); }

 private:
  std::optional<Part> part_;
};

}  // namespace

std::optional<std::string_view> Request::header(std::string_view name) const {
  const auto found = headers.find(name);
  if (found == headers.end()) return std::nullopt;
  return found->second;
}

std::string Request::parameter(std::string_view name) const {
  for (const std::string_view pair : base::split(query, "&")) {
    if (!pair.starts_with(name) || !pair.substr(name.size()).starts_with('=')) continue;
    std::string value(pair.substr(name.size() + 1));
    std::ranges::replace(value, '+', ' ');
    return percent_decoded(value);
  }
  return {};
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool is_escape =
        text.size() > 2 && text[0] == '%' &&
        std::from_chars(text.data() + 1, text.data() + 3, byte, 16).ptr == text.data() + 3;
    decoded += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

std::unique_ptr<Reply> whole_reply(std::string body, Head head) {
  return std::make_unique<WholeReply>(Part{.head = std::move(head), .bytes = std::move(body)});
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

}  // namespace larder::gateway::http
