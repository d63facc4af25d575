#include "shared/families/purpose.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "shared/checkpoint/input_file.h"
#include "shared/checkpoint/modules.h"
#include "shared/families/family.h"

namespace larder::families {
namespace {

namespace fs = std::filesystem;
using checkpoint::Checkpoint;
using checkpoint::Keys;

// A JSON object among the folder's files. One that is absent has no members.
class Document {
 public:
  Document(const Checkpoint& checkpoint, const fs::path& name)
      : path_(checkpoint.path / name),
        object_(checkpoint::is_present(path_, checkpoint.sources.held)
                    ? checkpoint::read_json_object(path_, checkpoint.sources.held)
                    : base::Json::object()) {}

  Keys keys() const { return {object_, path_}; }

 private:
  fs::path path_;
  base::Json object_;
};

struct Mode {
  std::string_view name, older_flag;
  std::optional<Pooling> pooling;
};

constexpr auto kModes =
    std::to_array<Mode>({{"cls", "pooling_mode_cls_token", Pooling::kFirst},
                         {"mean", "pooling_mode_mean_tokens", Pooling::kMean},
                         {"max", "pooling_mode_max_tokens", Pooling::kMax},
                         {"lasttoken", "pooling_mode_lasttoken", Pooling::kLast},
                         {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", {}},
                         {"weightedmean", "pooling_mode_weightedmean_tokens", {}}});

Pooling read_pooling(const Keys& keys) {
  constexpr std::string_view kKey = "pooling_mode";
  constexpr std::string_view kWhy = "only one of cls, mean, max and lasttoken is supported";
  if (keys.has(kKey)) {
    const std::vector names = keys.is_list(kKey) ? keys.words(kKey) : std::vector{*keys.text(kKey)};
    for (const Mode& mode : kModes) {
      if (names.size() == 1 && names.front() == mode.name && mode.pooling) return *mode.pooling;
    }
    keys.refuse(kKey, kWhy);
  }
  std::optional<Pooling> found;
  for (const Mode& mode : kModes) {
    if (keys.flag(mode.older_flag) != true) continue;
    if (found || !mode.pooling) keys.refuse(mode.older_flag, kWhy);
    found = mode.pooling;
  }
  return found.value_or(Pooling::kMean);
}

void read_modules(const Checkpoint& checkpoint, Purpose& purpose) {
  const fs::path list = checkpoint.path / checkpoint::kModulesFile;
  if (!checkpoint::is_present(list, checkpoint.sources.held)) return;
  for (const auto& [kind, settings] : checkpoint::read_modules(list, checkpoint.sources.held)) {
    const bool is_first = purpose.task == Task::kGeneration;
    if (kind == "Transformer" && !settings.has_parent_path()) continue;
    if (kind == "Normalize" && purpose.task == Task::kEmbedding) {
      purpose.normalises = true;
      continue;
    }
    if (!is_first || (kind != "Pooling" && kind != "LogitScore")) {
      base::fail(
          "{}: the module {} is not supported there; a Transformer in the folder itself may be "
          "followed by Pooling and Normalize, or by LogitScore",
          list.string(), checkpoint::printable(kind));
    }
    const fs::path path = checkpoint.path / settings;
    const base::Json object = checkpoint::read_json_object(path, checkpoint.sources.held);
    const Keys keys(object, path);
    if (kind == "Pooling") {
      purpose.task = Task::kEmbedding;
      purpose.pooling = read_pooling(keys);
      purpose.pools_prompt = keys.flag("include_prompt").value_or(true);
    } else {
      purpose.task = Task::kReranking;
      purpose.verdict = {keys.required("true_token_id", keys.count("true_token_id")),
                         keys.required("false_token_id", keys.count("false_token_id"))};
    }
  }
}

// Three generations of sentence-transformers have each saved it elsewhere.
bool declares_sigmoid(const Keys& saved, const Keys& config) {
  const std::array<std::pair<Keys, std::string_view>, 3> places{
      {{saved, "activation_fn"},
       {config.object("sentence_transformers").value_or(saved), "activation_fn"},
       {config, "sbert_ce_default_activation_function"}}};
  for (const auto& [keys, key] : places) {
    const std::optional<std::string> name = keys.text(key);
    if (!name) continue;
    if (!name->ends_with(".Sigmoid") && !name->ends_with(".Identity"))
      keys.refuse(key, "only Sigmoid and Identity are supported");
    return name->ends_with(".Sigmoid");
  }
  return true;
}

void read_prompts(const Keys& saved, Purpose& purpose) {
  if (const std::optional<Keys> prompts = saved.object("prompts")) {
    for (const std::string& name : prompts->names())
      purpose.prompts[name] = prompts->text(name).value_or("");
  }
  if (const std::optional<std::string> name = saved.text("default_prompt_name")) {
    if (!purpose.prompts.contains(*name)) saved.refuse("default_prompt_name", "no prompt has it");
    purpose.default_prompt = purpose.prompts[*name];
  }
}

// A tokenizer that has no limit gives 1e30.
std::optional<std::uint32_t> tokenizers_limit(const Checkpoint& checkpoint) {
  const Document tokenizer(checkpoint, "tokenizer_config.json");
  const std::optional<double> limit = tokenizer.keys().number("model_max_length", 1, 1e100);
  if (!limit || *limit > Keys::kMaxCount) return std::nullopt;
  return static_cast<std::uint32_t>(*limit);
}

Purpose of_folder(const Checkpoint& checkpoint) {
  const Keys config(*checkpoint.metadata, metadata_path(checkpoint));
  const Document saved(checkpoint, checkpoint::kPromptsFile);
  const Document transformer(checkpoint, checkpoint::kTransformerFile);
  Purpose purpose;
  read_modules(checkpoint, purpose);
  const auto classifies = [](const std::string& name) {
    return name.ends_with("ForSequenceClassification");
  };
  if (purpose.task == Task::kGeneration &&
      std::ranges::any_of(config.words("architectures"), classifies)) {
    purpose.task = Task::kReranking;
    purpose.squashes = declares_sigmoid(saved.keys(), config);
  }
  read_prompts(saved.keys(), purpose);
  purpose.lowers_case = transformer.keys().flag("do_lower_case").value_or(false);
  purpose.most_tokens = transformer.keys().count("max_seq_length", 1);
  if (!purpose.most_tokens && purpose.task != Task::kGeneration)
    purpose.most_tokens = tokenizers_limit(checkpoint);
  return purpose;
}

// GGUF does not say whether to normalise; llama.cpp's server and Ollama always do.
Purpose of_gguf(const Checkpoint& checkpoint) {
  constexpr std::array kPoolings{Pooling::kMean, Pooling::kFirst, Pooling::kLast};  // from 1
  constexpr std::uint32_t kRank = 4;
  const std::uint32_t type = Config(checkpoint).keys().count("pooling_type", 0, kRank).value_or(0);
  if (type == kRank || checkpoint.tensors.contains("cls.output.weight") ||
      checkpoint.tensors.contains("cls.weight"))
    return {.task = Task::kReranking};
  return {.task = type == 0 ? Task::kGeneration : Task::kEmbedding,
          .pooling = type == 0 ? Pooling::kLast : kPoolings.at(type - 1),
          .normalises = true};
}

}  // namespace

Purpose declared_purpose(const Checkpoint& checkpoint) {
  return checkpoint.format == checkpoint::Format::kGguf ? of_gguf(checkpoint)
                                                        : of_folder(checkpoint);
}

Purpose purpose_of(const Checkpoint& checkpoint) {
  const std::optional<Family> family = find_family(Config(checkpoint));
  return family && family->purpose != nullptr ? family->purpose(checkpoint) : Purpose();
}

}  // namespace larder::families
