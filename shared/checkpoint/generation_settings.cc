#include "shared/checkpoint/generation_settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "shared/checkpoint/input_file.h"
#include "shared/checkpoint/keys.h"

namespace larder::checkpoint {
namespace {

GenerationSettings read_sampling(const Keys& keys, std::string_view temperature,
                                 std::string_view penalty) {
  GenerationSettings settings;
  settings.do_sample = keys.flag("do_sample");
  settings.temperature = keys.number(temperature, 0, 100);
  // Some authors write -1, as vLLM does, for no limit.
  if (const std::optional<double> top_k = keys.number("top_k", -1, Keys::kMaxCount)) {
    settings.top_k = *top_k < 0 ? 0 : *keys.count("top_k");
  }
  settings.top_p = keys.number("top_p", 0, 1);
  settings.min_p = keys.number("min_p", 0, 1);
  settings.repetition_penalty = keys.number(penalty, 0.01, 100);
  return settings;
}

void add_eos_ids(GenerationSettings& settings, const Keys& keys, std::string_view key) {
  std::vector<std::uint32_t>& ids = settings.eos_ids;
  std::ranges::copy(keys.indices(key), std::back_inserter(ids));
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

GenerationSettings from_gguf(const Checkpoint& checkpoint) {
  GenerationSettings settings = read_sampling(
      Keys(*checkpoint.metadata, checkpoint.path, "general.sampling."), "temp", "penalty_repeat");
  const Keys tokenizer(*checkpoint.metadata, checkpoint.path, "tokenizer.ggml.");
  for (const std::string_view key : {"eos_token_id", "eot_token_id", "eom_token_id"}) {
    add_eos_ids(settings, tokenizer, key);
  }
  return settings;
}

GenerationSettings from_folder(const Checkpoint& checkpoint) {
  GenerationSettings settings;
  const Held& held = checkpoint.sources.held;
  if (const auto path = checkpoint.path / "generation_config.json"; is_present(path, held)) {
    const base::Json object = read_json_object(path, held);
    const Keys keys(object, path);
    settings = read_sampling(keys, "temperature", "repetition_penalty");
    add_eos_ids(settings, keys, "eos_token_id");
  }
  const Keys config(*checkpoint.metadata, metadata_path(checkpoint));
  add_eos_ids(settings, config, "eos_token_id");
  if (const auto text = config.object("text_config")) add_eos_ids(settings, *text, "eos_token_id");
  return settings;
}

}  // namespace

GenerationSettings read_generation_settings(const Checkpoint& checkpoint) {
  return checkpoint.format == Format::kGguf ? from_gguf(checkpoint) : from_folder(checkpoint);
}

}  // namespace larder::checkpoint
