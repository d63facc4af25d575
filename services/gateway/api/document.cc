#include "services/gateway/api/document.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "shared/base/json.h"
#include "shared/base/units.h"

namespace larder::gateway::api {

std::string quote(std::string_view text) { return base::dump_json(base::Json(text)); }

std::string escape(std::string_view text) {
  const std::string quoted = quote(text);
  return quoted.substr(1, quoted.size() - 2);
}

std::size_t escaped_bytes(std::string_view utf8) {
  std::size_t bytes = utf8.size();
  for (const unsigned char byte : utf8) {
    if (byte == '"' || byte == '\\' || byte == '\n') {
      bytes += 1;
    } else if (byte < ' ') {
      bytes += 5;
    }
  }
  return bytes;
}

Document& Document::text(std::string json) {
  runs_.push_back({1, [json = std::move(json)](std::size_t) mutable { return std::move(json); }});
  return *this;
}

Document& Document::text(std::shared_ptr<const std::string> json) {
  constexpr std::size_t kSliceBytes = kPartBytes / 4;
  const std::size_t slices = base::divide_up(json->size(), kSliceBytes);
  runs_.push_back({slices, [json = std::move(json)](std::size_t i) {
                     return json->substr(i * kSliceBytes, kSliceBytes);
                   }});
  return *this;
}

Document& Document::list(std::size_t count, Item item) {
  text("[");
  runs_.push_back(
      {count, [item = std::move(item)](std::size_t i) { return (i > 0 ? "," : "") + item(i); }});
  return text("]");
}

Document& Document::string(std::size_t count, Item piece) {
  text("\"");
  runs_.push_back({count, [piece = std::move(piece)](std::size_t i) { return escape(piece(i)); }});
  return text("\"");
}

std::string Document::take(std::size_t enough_bytes) {
  std::string bytes;
  while (!runs_.empty() && bytes.size() < enough_bytes) {
    Run& run = runs_.front();
    if (run.done < run.count) bytes += run.item(run.done++);
    if (run.done == run.count) runs_.pop_front();
  }
  return bytes;
}

std::string Document::take_all() { return take(SIZE_MAX); }

std::optional<http::Part> Document::poll() {
  http::Part part{.bytes = take(kPartBytes), .last = runs_.empty()};
  if (!std::exchange(begun_, true)) part.head.emplace();
  return part;
}

}  // namespace larder::gateway::api
