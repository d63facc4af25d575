// The parts of an answer, as they come, and what a request allows them to be.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "services/gateway/chat/json_types.h"

namespace larder::gateway::chat {

struct Piece {
  enum class Kind : std::uint8_t { kText, kReasoning, kCall, kArguments };

  bool operator==(const Piece&) const = default;

  Kind kind = Kind::kText;
  std::string text;  // of a call, its function's name; the arguments follow, as JSON
  std::string id;    // of a call
};
using Pieces = std::vector<Piece>;

// Joins it to the last piece, if that is of the same kind.
inline void append(Pieces& pieces, Piece::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (pieces.empty() || pieces.back().kind != kind) pieces.push_back({kind});
  pieces.back().text += text;
}

struct Signature {
  ParameterTypes types;
  bool is_bound = false;  // to its schema
};
// By the function's name. With none, no call is looked for.
using Signatures = std::map<std::string, Signature, std::less<>>;

// Where the prompt has left off.
enum class Opening { kTurn, kReasoning, kAnswer };

struct Expectation {
  // With the parser's own tables.
  std::size_t held_bytes() const;

  Signatures signatures;
  Opening opening = Opening::kTurn;
  bool one_call = false;   // a second ends the answer
  bool has_value = false;  // any text is bound to a format, so no call opens within it
};

}  // namespace larder::gateway::chat
