// Cuts a stream of text before the first stop string to be completed; of two that end together,
// the longer. How the text is split into pieces makes no difference. A generation owns it, on the
// loop's thread.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace larder::gateway::generation {

class StopFilter {
 public:
  // Empty strings are ignored.
  explicit StopFilter(std::vector<std::string> stops);

  // While it is not armed, a stop string may begin, but one that is completed does not count.
  void set_armed(bool armed) { armed_ = armed; }

  // The text that can no longer be part of a stop string. Nothing, once stopped.
  std::string push(std::string_view piece);

  // The same for a control token, whose text is never given out. It is passed over unless a stop
  // string holds all of it.
  std::string push_hidden(std::string_view token);

  // At the end of the stream: what was held back in vain.
  std::string finish();

  bool is_stop(std::string_view text) const;
  bool stopped() const { return !matched_.empty(); }
  const std::string& matched() const { return matched_; }

 private:
  enum class Origin : char { kText, kTokenStart, kTokenRest };

  bool match();
  std::string release_hopeless();
  std::string release(std::size_t bytes);

  std::vector<std::string> stops_;  // longest first
  bool armed_ = true;
  std::string held_;
  std::vector<Origin> origins_;  // of each byte that is held
  std::string matched_;
};

}  // namespace larder::gateway::generation
