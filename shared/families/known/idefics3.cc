// Idefics3 and SmolVLM: Llama beside a vision tower. Their GGUF files are Llama's.
#include "shared/families/known/relatives.h"

namespace larder::families::known::idefics3 {

Family family() {
  Family family = llama::family();
  family.name = "idefics3";
  family.alias = "smolvlm";
  family.claims_gguf = [](const Config& /*config*/) { return false; };
  return family;
}

}  // namespace larder::families::known::idefics3
