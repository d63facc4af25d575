#include "shared/roster/card.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "shared/families/model.h"

namespace larder::roster {
namespace {

// From the plan, since a tensor that packs its numbers has the shape and the type of the packing.
void count_weights(const families::LoadPlan& plan, Card& card) {
  std::map<std::string_view, std::uint64_t> bytes_by_type;
  const auto add = [&](const families::StoredMatrix& matrix) {
    card.parameters += std::uint64_t{matrix.rows} * matrix.columns;
    bytes_by_type[kernels::info(matrix.type).name] += matrix.range.bytes;
  };
  std::set<std::pair<std::uint64_t, std::uint64_t>> seen;  // a tied weight is listed twice
  for (const families::DenseWeight& weight : plan.dense) {
    const checkpoint::FileRange& range = weight.stored.range;
    if (seen.emplace(range.file, range.offset).second) add(weight.stored);
  }
  for (const families::ExpertLayer& layer : plan.layers) {
    for (const families::Expert& expert : layer.experts) std::ranges::for_each(expert.parts, add);
  }
  for (const families::RowTable& table : plan.tables) std::ranges::for_each(table.shards, add);
  const auto most =
      std::ranges::max_element(bytes_by_type, {}, [](const auto& each) { return each.second; });
  if (most != bytes_by_type.end()) card.weight_type = most->first;
}

}  // namespace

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
  count_weights(model.plan, card);
  return card;
}

}  // namespace larder::roster
