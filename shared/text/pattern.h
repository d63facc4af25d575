// Regular expressions in Oniguruma's syntax. Hugging Face's tokenizers uses the same library.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "shared/base/error.h"
#include "shared/text/marked_text.h"

namespace larder::text {

// The text makes a pattern need more time or memory than its limits.
class Unsplittable : public base::Error {
 public:
  using Error::Error;
};

// Immutable, so threads may share one.
class Pattern {
 public:
  // Throws an Error that names what is wrong with the pattern.
  explicit Pattern(std::string_view pattern);

 private:
  friend class Searcher;
  struct Code;
  std::shared_ptr<const Code> code_;
};

// A pattern that matches just `text`.
std::string quote_pattern(std::string_view text);

// One thread's working memory, for any number of searches with any patterns.
class Searcher {
 public:
  Searcher();
  ~Searcher();

  // The first match at or after `from`. That `text` is UTF-8 is taken on trust, since checking it
  // for each match would take quadratic time. May throw Unsplittable.
  std::optional<ByteSpan> find(const Pattern& pattern, std::string_view text, std::size_t from);

 private:
  struct Scratch;
  std::unique_ptr<Scratch> scratch_;
};

}  // namespace larder::text
