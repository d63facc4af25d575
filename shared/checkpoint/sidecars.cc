#include "shared/checkpoint/sidecars.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <ranges>

#include "shared/base/error.h"
#include "shared/checkpoint/keys.h"

namespace larder::checkpoint {
namespace {

struct Sidecar {
  std::string_view what;
  std::string_view advice;
};

constexpr Sidecar kAdapter{"a LoRA adapter",
                           "merge it into its base model with llama.cpp's llama-export-lora, and "
                           "serve the result"};
constexpr Sidecar kProjector{"a projector for images or audio (mmproj)",
                             "name the model's own file, and keep this beside it or give it as "
                             "--mmproj"};
constexpr Sidecar kImportance{"an importance matrix (imatrix)",
                              "only quantizers read it, so name the model's own file"};
constexpr Sidecar kControlVector{"a control vector",
                                 "Larder does not apply these, so name the model's own file"};
constexpr Sidecar kTable{"an n-gram table", "name a file that holds the model and its table"};
constexpr Sidecar kDraftHead{"a draft head for speculative decoding",
                             "name the model that it drafts for"};

constexpr auto kDraftArchitectures =
    std::to_array<std::string_view>({"eagle3", "dflash", "dflash-draft", "dspark"});
// In the config.json of an EAGLE or DFlash head.
constexpr std::array kDraftKeys{"draft_vocab_size", "speculators_config", "dflash_config"};

// A key of another type is for its own reader to refuse.
std::string text_at(const base::Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : std::string();
}

bool has_tensor_with(const Checkpoint& checkpoint, std::string_view part) {
  return std::ranges::any_of(std::views::keys(checkpoint.tensors), [part](const std::string& name) {
    return name.find(part) != name.npos;
  });
}

std::optional<Sidecar> gguf_sidecar(const Checkpoint& checkpoint) {
  const std::string type = text_at(*checkpoint.metadata, "general.type");
  const std::string architecture = text_at(*checkpoint.metadata, "general.architecture");
  if (type == "adapter") return kAdapter;
  if (type == "imatrix") return kImportance;
  if (is_projector(checkpoint)) return kProjector;
  if (architecture == "controlvector") return kControlVector;
  if (std::ranges::count(kDraftArchitectures, architecture) > 0) return kDraftHead;
  // These have the model's own architecture and keys, and none of its layers.
  if (has_tensor_with(checkpoint, "blk.0.")) return std::nullopt;
  if (has_tensor_with(checkpoint, ".nextn.") || has_tensor_with(checkpoint, "mtp."))
    return kDraftHead;
  if (has_tensor_with(checkpoint, "per_layer_token_embd.")) return kTable;
  return std::nullopt;
}

std::optional<Sidecar> folder_sidecar(const Checkpoint& checkpoint) {
  const Keys keys(*checkpoint.metadata, metadata_path(checkpoint));
  // A model's own config may describe a head that comes with it, so its layers decide.
  const bool drafts = std::ranges::any_of(kDraftKeys, [&](auto key) { return keys.has(key); }) &&
                      !has_tensor_with(checkpoint, "model.layers.1.");
  return drafts ? std::optional(kDraftHead) : std::nullopt;
}

}  // namespace

bool is_projector(const Checkpoint& gguf) {
  return text_at(*gguf.metadata, "general.type") == "mmproj" ||
         text_at(*gguf.metadata, "general.architecture") == "clip";
}

void refuse_sidecar(const Checkpoint& checkpoint) {
  const std::optional<Sidecar> sidecar =
      checkpoint.format == Format::kGguf ? gguf_sidecar(checkpoint) : folder_sidecar(checkpoint);
  if (sidecar) {
    base::fail("{} is {}, not a model; {}", checkpoint.path.string(), sidecar->what,
               sidecar->advice);
  }
}

}  // namespace larder::checkpoint
