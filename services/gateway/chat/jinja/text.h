// A UTF-8 string whose every byte knows where it came from. Strings are only ever
// built by slicing, appending and rewriting, so no operation can lose an origin.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/text/marked_text.h"

namespace larder::gateway::jinja {

enum class Origin : std::uint32_t {
  kTemplate,
  kScaffold,  // is there only for the template to see, and release() leaves it out
  kRequest,
  kFirstPart,  // from here on, parts of the request that the caller wants to tell apart
};

struct Span {
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
  Origin origin = Origin::kRequest;
};

struct Char {
  char32_t code = 0;  // U+FFFD for bytes that are not UTF-8
  std::size_t begin = 0;
  std::size_t end = 0;
};

Char char_at(std::string_view text, std::size_t begin);
Char char_before(std::string_view text, std::size_t end);
std::size_t count_chars(std::string_view text);
// The offset `count` characters after `begin`, or the text's size.
std::size_t skip_chars(std::string_view text, std::size_t count, std::size_t begin = 0);
std::string encode(char32_t code);

// Offsets are in bytes. Growing past kMaxTextBytes throws.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate) {
    append(bytes, origin);
  }

  std::string_view view() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  std::size_t memory_bytes() const;
  // That of the first byte from the request, if there is one.
  Origin origin() const;
  // Of all bytes but the template's own, ascending.
  const std::vector<Span>& spans() const { return spans_; }

  Text& append(std::string_view bytes, Origin origin = Origin::kTemplate);
  Text& append(const Text& other) { return append(other, 0, other.size()); }
  Text& append(const Text& other, std::size_t begin, std::size_t end);
  Text slice(std::size_t begin, std::size_t end) const;

  // `replace` returns a character's replacement, which takes its origin, or nothing to keep it.
  Text rewrite(const std::function<std::string(const Char&)>& replace) const;

  text::MarkedText release() &&;

 private:
  void mark(std::size_t begin, std::size_t end, Origin origin);
  std::size_t first_span_ending_after(std::size_t offset) const;

  std::string bytes_;
  std::vector<Span> spans_;
};

}  // namespace larder::gateway::jinja
