#include "services/gateway/api/format.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "services/gateway/generation/request_error.h"

namespace larder::gateway::api {
namespace {

using grammar::Shape;

// vLLM takes a schema as JSON text too.
Shape read_schema(const Field& field) {
  if (!field.is_text()) return {field.name(), field.object().json()};
  try {
    auto parsed = std::make_shared<const Json>(JsonParser().parse(*field.text()));
    return {field.name(), parsed.get(), false, Shape::Kind::kSchema, parsed};
  } catch (const generation::RequestError& error) {
    field.refuse(fmt::format("is {}", error.what()));
  }
}

std::optional<Shape> read_shape(const Field& field, Shape::Kind kind) {
  // llama.cpp's clients send an empty grammar for none.
  if (!field || (kind == Shape::Kind::kGrammar && field.text() == "")) return std::nullopt;
  if (kind == Shape::Kind::kSchema) return read_schema(field);
  if (kind != Shape::Kind::kChoices) field.text();
  if (kind == Shape::Kind::kChoices) {
    if (field.list_size() == 0) field.refuse("must not be empty");
    for (const Field& choice : field.items()) choice.text();
  }
  return Shape{field.name(), field.json(), false, kind};
}

}  // namespace

Shape any_object(const Field& field) {
  static const Json kSchema = {{"type", "object"}};
  return {field.name(), &kSchema};
}

std::optional<Shape> read_json_format(const Field& format, const Field& holder) {
  const std::string_view type = format["type"].text().value_or("text");
  if (type == "text") return std::nullopt;
  if (type != "json_object" && type != "json_schema")
    format["type"].refuse("must be text, json_object or json_schema");
  // llama.cpp has the schema beside the type.
  const Field schema = holder["schema"] || !format["schema"] ? holder["schema"] : format["schema"];
  if (type == "json_object" && !schema) return any_object(format);
  return Shape{format.name(), schema.required().object().json()};
}

std::optional<Shape> read_format(const Field& body) {
  const Field format = body["response_format"], outputs = body["structured_outputs"];
  body.refuse_any({"structural_tag", "guided_whitespace_pattern", "grammar_lazy"});
  outputs.refuse_any({"structural_tag", "whitespace_pattern", "disable_any_whitespace",
                      "disable_additional_properties"});
  const bool wants_object = outputs["json_object"].flag().value_or(false);
  std::optional<Shape> found;
  for (const std::optional<Shape>& shape :
       {read_json_format(format, format["json_schema"]),
        read_shape(body["json_schema"], Shape::Kind::kSchema),
        read_shape(body["grammar"], Shape::Kind::kGrammar),
        read_shape(body["guided_json"], Shape::Kind::kSchema),
        read_shape(body["guided_regex"], Shape::Kind::kPattern),
        read_shape(body["guided_choice"], Shape::Kind::kChoices),
        read_shape(body["guided_grammar"], Shape::Kind::kGrammar),
        read_shape(outputs["json"], Shape::Kind::kSchema),
        read_shape(outputs["regex"], Shape::Kind::kPattern),
        read_shape(outputs["choice"], Shape::Kind::kChoices),
        read_shape(outputs["grammar"], Shape::Kind::kGrammar),
        wants_object ? std::optional(any_object(outputs["json_object"])) : std::nullopt}) {
    if (!shape) continue;
    // A schema says all that "any JSON object" does, and clients send both.
    if (found &&
        (found->source != any_object(format).source || shape->kind != Shape::Kind::kSchema))
      Field(nullptr, shape->name).refuse(fmt::format("cannot be combined with '{}'", found->name));
    found = shape;
  }
  return found;
}

}  // namespace larder::gateway::api
