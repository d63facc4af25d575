// What a file in known/ defines. known/NAME.cc has a function `known::NAME::family()`, and the
// build collects those into known_families().
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "shared/families/config.h"
#include "shared/families/model.h"
#include "shared/families/weights.h"

namespace larder::families {

struct Family {
  std::string_view name;               // config.json's model_type, which may have "_text" added
  std::string_view alias;              // others that mean the same, with '|' between them
  std::string_view gguf_architecture;  // empty where GGUF has no form for it
  std::string_view gguf_dense_architecture;  // where a model without experts has another
  // Tells apart the families that share a GGUF architecture.
  bool (*claims_gguf)(const Config&) = nullptr;
  bool gguf_pairs_channels = false;  // GGUF's converter permutes the q and k rows for adjacent RoPE
  std::span<const Respelling> respellings;            // of the shared blocks' tensors
  std::span<const Respelling> inherited_respellings;  // tried after those
  bool takes_draft_head = false;                      // where a checkpoint has one
  std::string_view draft_layer;     // a draft layer's own prefixes in safetensors, likewise
  bool converts_draft_head = true;  // `larder convert` can write an MTP head
  bool uses_vision = false, uses_audio = false;  // describe() sets these where it has a tower
  Model (*describe)(const Config&, Weights&) = nullptr;
  Purpose (*purpose)(const checkpoint::Checkpoint&) = nullptr;  // none where it only generates
};

std::vector<Family> known_families();

std::optional<Family> find_family(const Config& config);
// The same, but throws an Error that lists the supported ones.
Family recognise(const Config& config);

}  // namespace larder::families
