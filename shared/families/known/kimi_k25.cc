// Kimi K2.5 and K2.6: Kimi K2 beside a vision tower. Their GGUF files are DeepSeek V3's.
#include "shared/families/family.h"

namespace larder::families::known {
namespace {

constexpr TensorName kNames[] = {{Role::kHead, "language_model.lm_head.weight", ""}};

}  // namespace

Family deepseek_v3();

Family kimi_k25() {
  Family family = deepseek_v3();
  family.name = "kimi_k25";
  family.alias = {};
  family.claims_gguf = [](const Config& /*config*/) { return false; };
  family.inherited_names = family.tensor_names;
  family.tensor_names = kNames;
  return family;
}

}  // namespace larder::families::known
