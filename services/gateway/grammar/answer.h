// The grammar for a whole answer: any reasoning, and then free text, a value or calls.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "services/gateway/chat/output_format.h"
#include "services/gateway/chat/pieces.h"
#include "services/gateway/grammar/builder.h"

namespace larder::gateway::grammar {

// A value, or a function's arguments.
struct Shape {
  enum class Kind : std::uint8_t { kSchema, kPattern, kGrammar, kChoices };

  std::string name;
  // The schema; or a string, or a list of them, as `kind` says. Borrowed, or else in `owner`.
  const nlohmann::ordered_json* source = nullptr;
  // Whether a function's arguments must fit their schema, or only parse. A value always must.
  bool strict = false;
  Kind kind = Kind::kSchema;
  std::shared_ptr<const nlohmann::ordered_json> owner;
};

// The answer calls some of the functions, or else is the value, or any text if there is no value.
struct Demand {
  std::optional<Shape> value;
  std::vector<Shape> functions;
  bool must_call = false;
  bool parallel = true;
  bool reasons_once = false;  // as it must if that has a budget
};

// The schema of a function is at fault.
class ArgumentsError : public SchemaError {
 public:
  ArgumentsError(const SchemaError& cause, std::string name)
      : SchemaError(cause), function(std::move(name)) {}

  std::string function;
};

// Throws a SchemaError.
wire::Grammar answer_grammar(const chat::OutputFormat& format, chat::Opening opening,
                             const Demand& demand);

}  // namespace larder::gateway::grammar
