#include "shared/text/normalizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "shared/text/unicode.h"

namespace larder::text {
namespace {

std::vector<ByteSpan>::const_iterator first_ending_after(const MarkedText& text, std::size_t at) {
  return std::partition_point(text.from_request.begin(), text.from_request.end(),
                              [at](const ByteSpan& span) { return span.end <= at; });
}

void mark(MarkedText& text, ByteSpan span) {
  if (span.begin == span.end) return;
  if (!text.from_request.empty() && text.from_request.back().end == span.begin) {
    text.from_request.back().end = span.end;
  } else {
    text.from_request.push_back(span);
  }
}

void append_slice(MarkedText& to, const MarkedText& from, ByteSpan span) {
  const std::size_t start = to.text.size();
  for (auto marked = first_ending_after(from, span.begin);
       marked != from.from_request.end() && marked->begin < span.end; ++marked) {
    mark(to, {start + std::max(marked->begin, span.begin) - span.begin,
              start + std::min(marked->end, span.end) - span.begin});
  }
  to.text.append(from.text, span.begin, span.end - span.begin);
}

// Copies a text with some stretches replaced, from left to right.
class Rewriter {
 public:
  explicit Rewriter(const MarkedText& source) : source_(&source) {}

  void replace(ByteSpan span, std::string_view with) {
    append_slice(result_, *source_, {done_, span.begin});
    if (overlaps_request(*source_, span)) {
      mark(result_, {result_.text.size(), result_.text.size() + with.size()});
    }
    result_.text += with;
    done_ = span.end;
  }

  MarkedText finish() {
    append_slice(result_, *source_, {done_, source_->text.size()});
    return std::move(result_);
  }

 private:
  const MarkedText* source_;
  MarkedText result_;
  std::size_t done_ = 0;
};

void rewrite(const Prepend& step, std::string_view text, Rewriter& rewriter) {
  if (!text.empty()) rewriter.replace({0, 0}, step.prefix);
}

void rewrite(const Replace& step, std::string_view text, Rewriter& rewriter) {
  for (std::size_t at = text.find(step.from); at != std::string_view::npos;
       at = text.find(step.from, at + step.from.size())) {
    rewriter.replace({at, at + step.from.size()}, step.to);
  }
}

// Nothing composes with an ASCII character after it, so a text can be cut before each of those.
void rewrite(const Nfc& /*step*/, std::string_view text, Rewriter& rewriter) {
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    for (++end; end < text.size() && static_cast<unsigned char>(text[end]) >= 0x80;) ++end;
    if (end - begin == 1) continue;
    const std::string_view stretch = text.substr(begin, end - begin);
    const std::string composed = to_nfc(stretch);
    if (composed == stretch) continue;
    // A control token's last character keeps its origin when a request's text follows it.
    const std::size_t same =
        static_cast<unsigned char>(stretch[0]) < 0x80 && stretch[0] == composed[0] ? 1 : 0;
    rewriter.replace({begin + same, end}, std::string_view(composed).substr(same));
  }
}

// The blocks that `tokenizers` takes for Chinese. It leaves out the start of Extension E.
bool is_ideograph(char32_t code) {
  constexpr auto kBlocks = std::to_array<std::pair<char32_t, char32_t>>({{0x3400, 0x4DBF},
                                                                         {0x4E00, 0x9FFF},
                                                                         {0xF900, 0xFAFF},
                                                                         {0x20000, 0x2A6DF},
                                                                         {0x2A700, 0x2B81F},
                                                                         {0x2B920, 0x2CEAF},
                                                                         {0x2F800, 0x2FA1F}});
  return std::ranges::any_of(
      kBlocks, [code](const auto& block) { return code >= block.first && code <= block.second; });
}

std::string bert_normal(const BertNormalizer& step, std::string_view text) {
  std::string normal;
  while (!text.empty()) {
    const Character character = first_character(text);
    const char32_t code = character.code;
    text.remove_prefix(character.bytes);
    const bool is_layout = code == '\t' || code == '\n' || code == '\r';
    if (step.clean && !is_layout && (code == 0xFFFD || is_control_character(code))) continue;
    const bool spaced = step.space_ideographs && is_ideograph(code);
    if (spaced) normal += ' ';
    append_utf8(normal, step.clean && is_white_space(code) ? U' ' : code);
    if (spaced) normal += ' ';
  }
  if (step.strip_accents) normal = without_accents(normal);
  return step.lowercase ? to_lowercase(normal) : normal;
}

// Marks are never reordered across printable ASCII, so each run of anything else goes by itself.
void rewrite(const BertNormalizer& step, std::string_view text, Rewriter& rewriter) {
  const auto is_plain = [](char byte) { return byte >= ' ' && byte <= '~'; };
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = begin + 1;
    if (!is_plain(text[begin])) {
      while (end < text.size() && !is_plain(text[end])) ++end;
    } else if (text[begin] < 'A' || text[begin] > 'Z') {
      continue;
    }
    const std::string_view run = text.substr(begin, end - begin);
    const std::string normal = bert_normal(step, run);
    if (normal != run) rewriter.replace({begin, end}, normal);
  }
}

}  // namespace

bool overlaps_request(const MarkedText& text, ByteSpan span) {
  const auto marked = first_ending_after(text, span.begin);
  return marked != text.from_request.end() && marked->begin < span.end;
}

MarkedText slice(const MarkedText& text, ByteSpan span) {
  MarkedText result;
  append_slice(result, text, span);
  return result;
}

MarkedText normalize(MarkedText text, std::span<const NormalizerStep> steps) {
  for (const NormalizerStep& step : steps) {
    Rewriter rewriter(text);
    std::visit([&](const auto& kind) { rewrite(kind, text.text, rewriter); }, step);
    text = rewriter.finish();
  }
  return text;
}

}  // namespace larder::text
