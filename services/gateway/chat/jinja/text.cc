#include "services/gateway/chat/jinja/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "services/gateway/chat/jinja/bounds.h"

namespace larder::gateway::jinja {
namespace {

bool continues(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

}  // namespace

Char char_at(std::string_view text, std::size_t begin) {
  std::size_t end = begin + 1;
  while (end < text.size() && continues(text[end])) ++end;
  utf8proc_int32_t code = 0;
  utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data() + begin), end - begin,
                   &code);
  return {code < 0 ? U'\uFFFD' : static_cast<char32_t>(code), begin, end};
}

Char char_before(std::string_view text, std::size_t end) {
  std::size_t begin = end - 1;
  while (begin > 0 && continues(text[begin])) --begin;
  return char_at(text.substr(0, end), begin);
}

std::size_t count_chars(std::string_view text) {
  if (text.empty()) return 0;
  return text.size() - std::count_if(text.begin() + 1, text.end(), continues);
}

std::size_t skip_chars(std::string_view text, std::size_t count, std::size_t begin) {
  for (; count > 0 && begin < text.size(); --count) begin = char_at(text, begin).end;
  return begin;
}

std::string encode(char32_t code) {
  if (code > 0x10FFFF || !utf8proc_codepoint_valid(code)) {
    fail("U+{:X} is not a character", static_cast<unsigned>(code));
  }
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.data(), bytes.data() + utf8proc_encode_char(code, bytes.data())};
}

std::size_t Text::memory_bytes() const {
  return sizeof(Text) + size() + spans_.size() * sizeof(Span);
}

Origin Text::origin() const {
  const auto found = std::ranges::find_if(
      spans_, [](const Span& span) { return span.origin >= Origin::kRequest; });
  return found == spans_.end() ? Origin::kTemplate : found->origin;
}

Text& Text::append(std::string_view bytes, Origin origin) {
  if (size() + bytes.size() > kMaxTextBytes) {
    fail("text passed the limit of {} MiB", kMaxTextBytes >> 20);
  }
  if (origin != Origin::kTemplate) mark(size(), size() + bytes.size(), origin);
  bytes_.append(bytes);
  return *this;
}

Text& Text::append(const Text& other, std::size_t begin, std::size_t end) {
  const std::size_t base = size();
  append(other.view().substr(begin, end - begin));
  const auto& spans = other.spans_;
  for (auto i = other.first_span_ending_after(begin); i < spans.size() && spans[i].begin < end;
       ++i) {
    mark(base + std::max<std::size_t>(spans[i].begin, begin) - begin,
         base + std::min<std::size_t>(spans[i].end, end) - begin, spans[i].origin);
  }
  return *this;
}

Text Text::slice(std::size_t begin, std::size_t end) const {
  Text part;
  part.append(*this, begin, end);
  return part;
}

Text Text::rewrite(const std::function<std::string(const Char&)>& replace) const {
  Text out;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < size();) {
    const Char c = char_at(view(), at);
    at = c.end;
    const std::string replacement = replace(c);
    if (replacement.empty()) continue;
    const std::size_t span = first_span_ending_after(c.begin);
    const bool marked = span < spans_.size() && spans_[span].begin < c.end;
    out.append(*this, copied, c.begin);
    out.append(replacement, marked ? spans_[span].origin : Origin::kTemplate);
    copied = c.end;
  }
  out.append(*this, copied, size());
  return out;
}

text::MarkedText Text::release() && {
  text::MarkedText out;
  std::size_t read = 0;
  std::size_t removed = 0;
  const auto keep_until = [&](std::size_t end) {
    if (removed > 0) std::copy(bytes_.data() + read, bytes_.data() + end, &bytes_[read - removed]);
  };
  for (const Span& span : spans_) {
    if (span.origin == Origin::kScaffold) {
      keep_until(span.begin);
      read = span.end;
      removed += span.end - span.begin;
    } else if (!out.from_request.empty() && out.from_request.back().end == span.begin - removed) {
      out.from_request.back().end = span.end - removed;
    } else {
      out.from_request.push_back({span.begin - removed, span.end - removed});
    }
  }
  keep_until(size());
  bytes_.resize(size() - removed);
  out.text = std::move(bytes_);
  return out;
}

void Text::mark(std::size_t begin, std::size_t end, Origin origin) {
  static_assert(kMaxTextBytes <= UINT32_MAX);
  if (begin == end) return;
  if (!spans_.empty() && spans_.back().end == begin && spans_.back().origin == origin) {
    spans_.back().end = end;
  } else {
    spans_.push_back({static_cast<std::uint32_t>(begin), static_cast<std::uint32_t>(end), origin});
  }
}

std::size_t Text::first_span_ending_after(std::size_t offset) const {
  const auto before = [offset](const Span& span) { return span.end <= offset; };
  return std::ranges::partition_point(spans_, before) - spans_.begin();
}

}  // namespace larder::gateway::jinja
