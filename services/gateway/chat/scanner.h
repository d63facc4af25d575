// Finds marks in a stream of bytes, by holding back those that may yet begin one. It is not
// thread-safe, and belongs to one answer's parser.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shared/base/spelling.h"

namespace larder::gateway::chat {

inline bool is_space(char byte) { return base::trim({&byte, 1}).empty(); }

template <typename Meaning>
class Scanner {
 public:
  struct Found {
    std::string text;
    std::optional<Meaning> meaning;  // none for one byte that is no part of a mark
  };

  // The mark must outlive this. The white space at its ends does not count, and an empty one is
  // never found.
  void watch(std::string_view mark, Meaning meaning) {
    if (!base::trim(mark).empty()) marks_.emplace_back(base::trim(mark), meaning);
  }
  void watch_nothing() { marks_.clear(); }
  bool watches() const { return !marks_.empty(); }

  void push(char byte) { held_ += byte; }
  std::string take_held() { return std::exchange(held_, {}); }

  // Empty until more bytes come.
  std::optional<Found> next() {
    bool may_begin_one = held_.empty();
    for (const auto& [mark, meaning] : marks_) {
      if (held_.starts_with(mark)) return take(mark.size(), meaning);
      may_begin_one = may_begin_one || mark.starts_with(held_);
    }
    return may_begin_one ? std::nullopt : std::optional(take(1, std::nullopt));
  }

 private:
  Found take(std::size_t bytes, std::optional<Meaning> meaning) {
    Found found{held_.substr(0, bytes), meaning};
    held_.erase(0, bytes);
    return found;
  }

  std::vector<std::pair<std::string_view, Meaning>> marks_;
  std::string held_;
};

}  // namespace larder::gateway::chat
