#include "shared/roster/card.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "shared/families/model.h"

namespace larder::roster {
namespace {

// From the plan, since a tensor that packs its numbers has the shape and the type of the packing.
// The plan leaves out the towers, whose tensors are floats.
void count_weights(const checkpoint::Checkpoint& checkpoint, const families::LoadPlan& plan,
                   Card& card) {
  std::map<std::string_view, std::uint64_t> bytes_by_type;
  std::set<std::pair<std::uint32_t, std::uint64_t>> starts;  // by file and offset
  const auto add = [&](const families::StoredMatrix& matrix) {
    // A tied weight is listed twice.
    if (!starts.emplace(matrix.range.file, matrix.range.offset).second) return;
    if (matrix.scales.bytes > 0) starts.emplace(matrix.scales.file, matrix.scales.offset);
    card.parameters += std::uint64_t{matrix.rows} * matrix.columns;
    bytes_by_type[kernels::info(matrix.type).name] += matrix.range.bytes;
  };
  for (const families::DenseWeight& weight : plan.dense) add(weight.stored);
  for (const families::ExpertLayer& layer : plan.layers) {
    for (const families::Expert& expert : layer.experts) std::ranges::for_each(expert.parts, add);
  }
  for (const families::RowTable& table : plan.tables) std::ranges::for_each(table.shards, add);
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const checkpoint::FileRange& range = tensor.range;
    const bool is_planned = starts.lower_bound({range.file, range.offset}) !=
                            starts.lower_bound({range.file, range.offset + range.bytes});
    if (is_planned || !tensor.type || kernels::is_integer(*tensor.type)) continue;
    card.parameters +=
        std::reduce(tensor.shape.begin(), tensor.shape.end(), std::uint64_t{1}, std::multiplies());
  }
  const auto most =
      std::ranges::max_element(bytes_by_type, {}, [](const auto& each) { return each.second; });
  if (most != bytes_by_type.end()) card.weight_type = most->first;
}

}  // namespace

std::string_view name_of(families::Task task) {
  constexpr std::array kNames{"generation", "embedding", "reranking"};
  return kNames.at(static_cast<std::size_t>(task));
}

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
  count_weights(checkpoint, model.plan, card);
  return card;
}

}  // namespace larder::roster
