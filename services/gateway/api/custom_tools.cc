#include "services/gateway/api/custom_tools.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "services/gateway/chat/json_types.h"

namespace larder::gateway::api {

grammar::Shape custom_tool_shape(std::string name, const Field& format) {
  Json input = {{"type", "string"}, {"description", "The tool's whole input, as plain text."}};
  if (format["type"].text() == "grammar") {
    // A chat nests the members that a response has beside the type.
    const Field grammar = format["grammar"] ? format["grammar"] : format;
    const std::string_view syntax = *grammar["syntax"].required().text(),
                           definition = *grammar["definition"].required().text();
    if (syntax != "regex" && syntax != "lark") grammar["syntax"].refuse("must be regex or lark");
    if (syntax == "regex") input["pattern"] = fmt::format("^(?:{})$", definition);
    if (syntax == "lark")
      input["description"] = fmt::format("Plain text that follows this grammar:\n{}", definition);
  }
  const auto schema = std::make_shared<const Json>(Json{{"type", "object"},
                                                        {"properties", {{"input", input}}},
                                                        {"required", Json::array({"input"})}});
  return {std::move(name), schema.get(), true, grammar::Shape::Kind::kSchema, schema};
}

Json custom_arguments(std::string_view input) { return {{"input", input}}; }

std::string CustomInput::push(std::string_view arguments) {
  constexpr std::size_t kLongestEscape = 12;  // a surrogate pair
  std::string input;
  for (const char byte : arguments) {
    if (escape_.empty() && byte == '"') {
      ++quotes_;
    } else if (quotes_ == 3 && escape_.empty() && byte != '\\') {
      input += byte;
    } else if (quotes_ == 3) {
      escape_ += byte;
      const std::string character = chat::unquote('"' + escape_ + '"');
      if (!character.empty() || escape_.size() == kLongestEscape) escape_.clear();
      input += character;
    }
  }
  return input;
}

}  // namespace larder::gateway::api
