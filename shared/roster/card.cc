#include "shared/roster/card.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "shared/families/model.h"

namespace larder::roster {

Card make_card(std::string name, const checkpoint::Checkpoint& checkpoint,
               const families::Model& model) {
  Card card{.name = std::move(name),
            .path = checkpoint.path,
            .fingerprint = checkpoint.fingerprint,
            .format = checkpoint.format == checkpoint::Format::kGguf ? "gguf" : "safetensors",
            .family = model.family,
            .hidden = model.hidden,
            .max_context = model.max_context,
            .task = model.task,
            .sees = model.senses.vision.has_value(),
            .hears = model.senses.audio.has_value()};
  for (const checkpoint::File& file : checkpoint.files) {
    card.bytes += file.bytes;
    card.modified_s = std::max(card.modified_s, file.modified_ns / 1'000'000'000);
  }
  std::map<std::string, std::uint64_t> bytes_by_type;
  for (const auto& [tensor_name, tensor] : checkpoint.tensors) {
    bytes_by_type[tensor.type_name] += tensor.range.bytes;
    card.parameters +=
        std::reduce(tensor.shape.begin(), tensor.shape.end(), std::uint64_t{1}, std::multiplies());
  }
  const auto most =
      std::ranges::max_element(bytes_by_type, {}, [](const auto& each) { return each.second; });
  if (most != bytes_by_type.end()) card.weight_type = most->first;
  return card;
}

}  // namespace larder::roster
