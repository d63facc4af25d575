// Each gives one parser any bytes. It may throw a base::Error, which is a refusal; any other
// exception, and a broken promise, is a finding. An input of several parts has a NUL between them.
#pragma once

#include <stdexcept>
#include <string_view>

namespace larder::fuzz {

void gguf(std::string_view input);         // a header
void safetensors(std::string_view input);  // config.json, and a header
void tokenizer(std::string_view input);    // tokenizer.json, tokenizer_config.json, and a text
void state(std::string_view input);        // a state file, or a mirror's index
void jinja(std::string_view input);        // a template
void schema(std::string_view input);       // a template's signs, and a schema
void tool_output(std::string_view input);  // a template's signs, and an answer
void frame(std::string_view input);        // of the wire
void image(std::string_view input);        // a file
void sound(std::string_view input);        // a file

inline std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

inline void require(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(promise);
}

}  // namespace larder::fuzz
