// Takes a model's answer apart as it comes: reasoning, text and tool calls. It looks at one byte at
// a time, so how the answer is split makes no difference. What starts like a call and is none comes
// out as text.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "services/gateway/chat/json_types.h"
#include "services/gateway/chat/output_format.h"

namespace larder::gateway::chat {

struct Piece {
  enum class Kind : std::uint8_t { kText, kReasoning, kCall, kArguments };

  bool operator==(const Piece&) const = default;

  Kind kind = Kind::kText;
  std::string text;  // of a call, its function's name; the arguments follow, as JSON
  std::string id;    // of a call
};
using Pieces = std::vector<Piece>;

// For each function, the types of its parameters. With none, no call is looked for.
using Signatures = std::map<std::string, std::map<std::string, JsonTypes>>;

// Where the prompt has left off.
enum class Opening { kTurn, kReasoning, kAnswer };

// What a request allows its answer to be.
struct Expectation {
  std::size_t held_bytes() const;

  Signatures signatures;
  Opening opening = Opening::kTurn;
  bool one_call = false;  // a second ends the answer
};

class OutputParser {
 public:
  // `format` must outlive it.
  OutputParser(const OutputFormat& format, Expectation expectation);

  // Whole characters go in, and come out.
  Pieces push(std::string_view text);
  // A call that is `cut_off` stays as far as it came; any other is closed.
  Pieces finish(bool cut_off);

  bool in_reasoning() const { return state_ == State::kReasoning; }

 private:
  enum class State : std::uint8_t {
    kStart,
    kText,
    kReasoning,
    kHeader,
    kBetween,  // calls
    kObject,
    kName,
    kJson,
    kTags,  // between arguments
    kKey,
    kType,
    kValue,
  };
  struct Marker {
    std::string_view text;
    State next;
    bool stays = false;  // it is also the first of what follows
  };
  struct Nesting {
    void take(char byte);

    int depth = 0;
    bool quoted = false;
    bool escaped = false;
  };

  void enter(State state);
  void watch(std::string_view text, State next);
  void watch_for_calls();
  void watch_in_header();
  void cross(Marker marker);
  bool leave(State& next);
  void take(char byte);
  void take_text(char byte);
  void take_json(char byte);
  void take_object(char byte);
  void take_value(char byte);
  State read_header(State marked);
  bool is_in_arguments() const;
  void end_member();
  bool begin_call(std::string_view name);
  void end_call();
  void begin_value(JsonTypes types);
  void end_value();
  void put_back(char byte);
  void give_up();
  void emit(Piece::Kind kind, std::string_view text);

  const OutputFormat& format_;
  Signatures signatures_;
  State state_ = State::kStart;
  std::string closers_;  // end a call whose last value was left open
  std::vector<Marker> markers_;
  Pieces pieces_;

  std::string held_;   // may be the start of a marker
  std::string space_;  // is dropped if a marker follows
  bool after_marker_ = false;
  bool in_doubt_ = false;  // whether this is a call
  std::string doubted_;
  std::string field_;  // a header, name, key or value so far

  std::string function_;  // empty outside a call
  std::string key_;
  std::string early_arguments_;  // that came before the name
  bool has_arguments_ = false;
  bool owes_brace_ = false;
  Nesting nesting_;
  JsonTypes types_ = kAnyType;
  bool value_is_new_ = false;
  bool owes_newline_ = false;
};

}  // namespace larder::gateway::chat
