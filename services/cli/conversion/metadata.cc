#include "services/cli/conversion/metadata.h"

#include "shared/base/error.h"
#include "shared/checkpoint/generation_settings.h"
#include "shared/checkpoint/template_sources.h"
#include "shared/text/readers.h"
#include "shared/text/write_gguf.h"

namespace larder::cli {
namespace {

using checkpoint::GgufHeader;

void add_setting(const std::string& key, const families::GgufValue& value, GgufHeader& header) {
  const auto add = [&]<typename Value>(const Value& held) {
    if constexpr (std::is_same_v<Value, bool>) {
      header.add_flag(key, held);
    } else if constexpr (std::is_same_v<Value, std::vector<bool>>) {
      header.add_flags(key, held);
    } else {
      header.add(key, held);
    }
  };
  std::visit(add, value);
}

void add_sampling(const checkpoint::GenerationSettings& settings, GgufHeader& header) {
  const auto add = [&](std::string_view name, const auto& value) {
    if (value) header.add(fmt::format("general.sampling.{}", name), *value);
  };
  add("temp", settings.do_sample == false ? 0.0F : settings.temperature);
  add("top_k", settings.top_k);
  add("top_p", settings.top_p);
  add("min_p", settings.min_p);
  add("penalty_repeat", settings.repetition_penalty);
}

}  // namespace

void add_settings(const checkpoint::Checkpoint& checkpoint, const GgufForm& form,
                  GgufHeader& header) {
  header.add("general.architecture", form.architecture);
  header.add("general.name", checkpoint.name);
  header.add("general.quantization_version", 2U);
  for (const auto& [key, value] : form.settings)
    add_setting(fmt::format("{}.{}", form.architecture, key), value, header);
}

void add_metadata(const checkpoint::Checkpoint& checkpoint, const GgufForm& form,
                  GgufHeader& header) {
  add_settings(checkpoint, form, header);
  const checkpoint::GenerationSettings generation = read_generation_settings(checkpoint);
  add_sampling(generation, header);
  try {
    text::Definition tokenizer = text::read_folder(checkpoint);
    for (const text::TokenId id : generation.eos_ids) {
      if (!tokenizer.named.eos || tokenizer.named.eos->id != id)
        tokenizer.declared_ends.push_back(id);
    }
    text::write_gguf(tokenizer, form.vocabulary, header);
  } catch (const base::Error& error) {
    base::fail("cannot convert the tokenizer of {}: {}", checkpoint.path.string(), error.what());
  }
  const checkpoint::TemplateSources templates = read_template_sources(checkpoint);
  if (templates.normal) header.add("tokenizer.chat_template", *templates.normal);
  if (templates.tool_use) header.add("tokenizer.chat_template.tool_use", *templates.tool_use);
}

}  // namespace larder::cli
