#include "services/cli/conversion/tensors.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "shared/families/blocks.h"
#include "shared/families/rope.h"

namespace larder::cli {
namespace {

using families::DenseUse, families::DenseWeight, families::TensorId, families::TensorName;
using kernels::WeightType;

// For the places that come next, [outer][inner][width] becomes [inner][outer][width].
void append_swapped(Order& order, std::uint32_t outer, std::uint32_t inner, std::uint32_t width) {
  const std::uint32_t start = order.size();
  for (std::uint32_t i = 0; i < outer * inner * width; ++i) {
    order.push_back(start + (i / width % outer * inner + i / width / outer) * width + i % width);
  }
}

Order every_other(std::uint32_t first, std::uint32_t count) {
  Order order(count);
  for (std::uint32_t i = 0; i < count; ++i) order[i] = first + 2 * i;
  return order;
}

class Lister {
 public:
  Lister(const families::Family& family, const families::Model& model, const TypeChoice& types)
      : family_(family), model_(model), types_(types) {}

  std::vector<OutputTensor> list() {
    for (const DenseWeight& weight : model_.plan.dense) add_dense(weight);
    for (std::uint32_t layer = 0; layer < model_.layers.size(); ++layer) add_experts(layer);
    add_rope_divisors();
    for (OutputTensor& tensor : tensors_) {
      if (tensor.sources.empty()) continue;
      if (tensor.sources.size() > 1) tensor.shape.push_back(tensor.sources.size());
      if (tensor.rows_each() > 1 || tensor.sources.size() > 1)
        tensor.shape.push_back(tensor.rows_each());
      tensor.shape.push_back(tensor.columns());
    }
    return std::move(tensors_);
  }

 private:
  std::string name_of(TensorId id) const {
    return spellings(family_, id, checkpoint::Format::kGguf).at(0);
  }

  void add_dense(DenseWeight weight) {
    const auto [name, layer, expert] = weight.id;
    if (name == families::kGateUpBiases) {
      for (const std::uint32_t half : {0, 1}) {
        tensors_.push_back(
            {.name = name_of({half == 0 ? families::kGateBiases : families::kUpBiases, layer}),
             .sources = {weight},
             .column_order = every_other(half, weight.columns() / 2)});
      }
      return;
    }
    if (name == families::kDeltaConvolution) weight.transposed = false;
    if (!tensors_.empty() && tensors_.back().sources.front().id == weight.id) {
      tensors_.back().sources.push_back(weight);
      return;
    }
    OutputTensor& tensor =
        tensors_.emplace_back(OutputTensor{.name = name_of(weight.id), .sources = {weight}});
    if (weight.use == DenseUse::kProduct)
      tensor.type = kernels::fitting_type(types_.dense, weight.columns());
    if (const auto* a = model_.layers[layer].find<families::Attention>())
      reorder(*a, weight.id.name, tensor);
    if (const auto* d = model_.layers[layer].find<families::DeltaNet>())
      reorder(*d, weight.id.name, tensor);
  }

  // Each head's halves are interleaved, where llama.cpp rotates adjacent channels.
  void reorder(const families::Attention& a, const TensorName& name, OutputTensor& tensor) const {
    const bool is_bias = name == families::kQueryBias || name == families::kKeyBias;
    if (!family_.gguf_pairs_channels ||
        (name != families::kQuery && name != families::kKey && !is_bias))
      return;
    const std::uint32_t heads =
        name == families::kQuery || name == families::kQueryBias ? a.heads : a.kv_heads;
    for (std::uint32_t head = 0; head < heads; ++head)
      append_swapped(is_bias ? tensor.column_order : tensor.row_order, 2, a.key_width / 2, 1);
  }

  // Value heads go from being grouped by their key head to taking the key heads in turn.
  void reorder(const families::DeltaNet& d, const TensorName& name, OutputTensor& tensor) const {
    const auto tile = [&](Order& order, std::uint32_t kept, std::uint32_t width) {
      order.resize(kept);
      std::iota(order.begin(), order.end(), 0);
      append_swapped(order, d.key_heads, d.value_heads / d.key_heads, width);
    };
    if (name == families::kDeltaInputs || name == families::kDeltaConvolution)
      tile(tensor.row_order, 2 * d.key_channels(), d.value_width);
    if (name == families::kDeltaGate) tile(tensor.row_order, 0, d.value_width);
    if (name == families::kDeltaBeta || name == families::kDeltaDecay) tile(tensor.row_order, 0, 1);
    if (name == families::kDecayBias || name == families::kDecayRate)
      tile(tensor.column_order, 0, 1);
    if (name == families::kDeltaOutput) tile(tensor.column_order, 0, d.value_width);
  }

  void add_experts(std::uint32_t layer) {
    const auto* found = model_.layers[layer].find<families::FeedForward>();
    if (found == nullptr) return;
    const families::FeedForward& network = *found;
    if (!network.gated) base::fail("an ungated feed-forward network cannot be converted");
    const auto names =
        network.router
            ? std::array{families::kStackedGate, families::kStackedUp, families::kStackedDown}
            : std::array{families::kDenseGate, families::kDenseUp, families::kDenseDown};
    for (std::uint32_t part = 0; part < names.size(); ++part) {
      OutputTensor& tensor =
          tensors_.emplace_back(OutputTensor{.name = name_of({names[part], layer})});
      for (const families::Expert& expert : model_.plan.layers[network.expert_layer].experts) {
        tensor.sources.push_back({.stored = expert.parts[network.interleaved ? part / 2 : part]});
      }
      if (network.interleaved && part != families::kDown)
        tensor.row_order = every_other(part, network.width);
      const bool stays =
          !types_.experts && tensor.sources.front().stored.type == WeightType::kMXFP4;
      // Where no layer has a router, the dense ones are all the experts that there are.
      const bool is_expert = network.router || most_experts(model_.plan) == 1;
      tensor.type = stays
                        ? WeightType::kMXFP4
                        : kernels::fitting_type(
                              is_expert ? types_.experts.value_or(WeightType::kQ4_K) : types_.dense,
                              tensor.columns());
    }
  }

  void add_rope_divisors() {
    const families::RopeSettings& rope = model_.rope_settings;
    if (rope.scaling != families::RopeSettings::Scaling::kLlama3) return;
    std::vector<float> divisors =
        families::make_rope({.width = rope.width, .theta = rope.theta}).frequencies;
    std::ranges::transform(divisors, make_rope(rope).frequencies, divisors.begin(), std::divides());
    tensors_.push_back({.name = name_of({families::kRopeDivisors}),
                        .shape = {divisors.size()},
                        .values = divisors});
  }

  const families::Family& family_;
  const families::Model& model_;
  TypeChoice types_;
  std::vector<OutputTensor> tensors_;
};

}  // namespace

std::vector<OutputTensor> list_tensors(const families::Family& family, const families::Model& model,
                                       const TypeChoice& types) {
  return Lister(family, model, types).list();
}

}  // namespace larder::cli
