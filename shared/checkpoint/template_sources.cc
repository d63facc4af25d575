#include "shared/checkpoint/template_sources.h"

#include <nlohmann/json.hpp>

#include "shared/base/error.h"
#include "shared/checkpoint/input_file.h"

namespace larder::checkpoint {
namespace {

namespace fs = std::filesystem;

// A broken link counts as no file.
bool exists(const fs::path& file, const Held& held) {
  return recall(held, "exists", file, [&] { return fs::exists(file) ? "yes" : "no"; }) == "yes";
}

std::optional<std::string> string_at(const base::Json& object, const char* key,
                                     const fs::path& file) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return std::nullopt;
  if (!found->is_string()) base::fail("{}: {} is not a string", file.string(), key);
  return found->get<std::string>();
}

TemplateSources read_settings(const fs::path& file, const Held& held) {
  TemplateSources sources{file};
  if (!exists(file, held)) return sources;
  const base::Json settings = read_json_object(file, held);
  const auto named = settings.find("chat_template");
  if (named == settings.end() || !named->is_array()) {
    sources.normal = string_at(settings, "chat_template", file);
    return sources;
  }
  for (const base::Json& entry : *named) {
    const std::optional<std::string> name = string_at(entry, "name", file);
    if (name == "default") sources.normal = string_at(entry, "template", file);
    if (name == "tool_use") sources.tool_use = string_at(entry, "template", file);
  }
  if (!named->empty() && !sources.normal) {
    base::fail("{}: none of the chat templates is named default", file.string());
  }
  return sources;
}

TemplateSources read_texts(const Checkpoint& checkpoint) {
  const fs::path& path = checkpoint.path;
  const Held& held = checkpoint.sources.held;
  if (checkpoint.format == Format::kGguf) {
    return {path, string_at(*checkpoint.metadata, "tokenizer.chat_template", path),
            string_at(*checkpoint.metadata, "tokenizer.chat_template.tool_use", path)};
  }
  if (const fs::path file = path / "chat_template.jinja"; exists(file, held)) {
    TemplateSources sources{file, read_text(file, kMaxTemplateBytes, held)};
    if (const fs::path tools = path / "additional_chat_templates/tool_use.jinja";
        exists(tools, held)) {
      sources.tool_use = read_text(tools, kMaxTemplateBytes, held);
    }
    return sources;
  }
  TemplateSources sources = read_settings(path / "tokenizer_config.json", held);
  if (!sources.normal) sources = read_settings(path / "chat_template.json", held);
  return sources;
}

}  // namespace

TemplateSources read_template_sources(const Checkpoint& checkpoint) {
  TemplateSources sources = read_texts(checkpoint);
  const char* key = checkpoint.format == Format::kGguf ? "general.architecture" : "model_type";
  sources.architecture = string_at(*checkpoint.metadata, key, checkpoint.path).value_or("");
  return sources;
}

}  // namespace larder::checkpoint
