// Takes a model's answer apart as it comes: reasoning, text and tool calls. It looks at one byte at
// a time, so how the answer is split makes no difference. A call within the reasoning is a draft,
// and stays reasoning, unless nothing follows it in the turn. One answer owns it, and one thread at
// a time uses it.
#pragma once

#include <memory>

#include "services/gateway/chat/call_parser.h"

namespace larder::gateway::chat {

class OutputParser {
 public:
  // `format` must outlive it.
  OutputParser(const OutputFormat& format, Expectation expectation);
  OutputParser(const OutputParser&) = delete;
  OutputParser& operator=(const OutputParser&) = delete;

  // Whole characters go in, and come out.
  Pieces push(std::string_view text);
  // A draft that is `cut_off` by a limit is never a call.
  Pieces finish(bool cut_off);

  bool in_reasoning() const { return state_ == State::kReasoning; }

 private:
  enum class State : std::uint8_t { kStart, kText, kReasoning, kHeader, kCalls };

  // Reasoning that is held back, since so far it is nothing but calls.
  struct Draft {
    std::string text;
    Pieces pieces;
    std::optional<CallParser> parser;  // empty between sections
  };

  void enter(State state);
  void cross(State next, const std::string& mark);
  void end_header(State marked);
  void open_calls(std::string_view text);
  void take(char byte);
  void take_text(char byte);
  void extend_draft(std::string_view text);
  bool is_whole(const Draft& draft) const;
  void release_draft();

  const OutputFormat& format_;
  const Expectation expectation_;
  std::vector<std::string> triggers_;
  State state_ = State::kStart;
  Scanner<State> scanner_;
  std::optional<CallParser> calls_;
  std::unique_ptr<Draft> draft_;
  Pieces pieces_;
  std::string space_;  // is dropped if a mark follows
  std::string header_;
  bool after_mark_ = false;
  bool has_reasoned_ = false;
};

}  // namespace larder::gateway::chat
