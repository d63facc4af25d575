#include "services/cli/benchmark/demand.h"

#include <algorithm>

#include "shared/store/sequence_layout.h"

namespace larder::cli {
namespace {

class Tally {
 public:
  Tally(const families::Model& model, base::KvType kv_type, const Case& work)
      : model_(model), kv_type_(kv_type), work_(work), passes_(work.prefill ? 1 : work.tokens) {
    for (const families::ExpertLayer& layer : model.plan.layers) picks_ += layer.picks;
  }

  // Only the rows that give logits pass through the last experts and the head.
  void add_dense(const families::DenseWeight& weight) {
    const bool is_head = &weight == &model_.plan.dense[model_.head.weight];
    if (weight.use == families::DenseUse::kNumbers ||
        (weight.id.role == families::Role::kEmbedding && !is_head))
      return;
    demand.memory_bytes += passes_ * weight.bytes();
    add_product(weight.type, (is_head ? passes_ : work_.tokens) * weight.rows() * weight.columns());
  }

  void add_mixer(const families::Attention& attention) {
    if (attention.indexer) add_indexer(*attention.indexer);
    add_keys(attention.slot, attention.indexer.has_value(),
             attention.heads * (attention.key_width + attention.value_width));
  }

  void add_mixer(const families::LatentAttention& attention) {
    if (attention.indexer) add_indexer(*attention.indexer);
    add_keys(attention.slot, attention.sparse,
             attention.heads * (2 * attention.latent_width + attention.rotated_width));
  }

  void add_mixer(const families::PooledAttention& attention) {
    if (attention.indexer) add_indexer(*attention.indexer);
    add_keys(attention.window, false, attention.heads * 2 * attention.width);
    if (attention.entries)
      add_keys(*attention.entries, attention.sparse, attention.heads * 2 * attention.width);
  }

  // A state is read and written, and each of its numbers takes three multiplications.
  void add_mixer(const families::DeltaNet& net) {
    const double numbers = static_cast<double>(net.key_width) * net.value_channels();
    demand.memory_bytes += passes_ * 2 * sizeof(float) * numbers;
    add_product(kernels::WeightType::kF32, work_.tokens * 3 * numbers);
  }

  void add_layer(std::size_t index) {
    std::visit([this](const auto& mixer) { add_mixer(mixer); }, model_.layers[index].mixer);
    const double rows = index + 1 == model_.own_layers() ? passes_ : work_.tokens;
    const families::ExpertLayer& experts = model_.plan.layers[index];
    for (const families::StoredMatrix& part : experts.experts.front().parts) {
      add_product(part.type, rows * experts.picks * part.rows * part.columns);
      demand.expert_bytes +=
          static_cast<double>(part.range.bytes + part.scales.bytes) * experts.picks / picks_;
    }
  }

  Demand demand;

 private:
  void add_indexer(const families::Indexer& indexer) {
    const std::uint32_t ratio = model_.slots[indexer.slot].ratio;
    most_chosen_ = indexer.most_seen(ratio);
    if (work_.depth / ratio >= indexer.chosen)
      add_keys(indexer.slot, false, indexer.heads * indexer.width);
  }

  void add_keys(families::SlotId id, bool chosen, double macs_each) {
    const store::SlotPlace slot(model_.slots[id], kv_type_);
    const std::uint32_t most = chosen ? most_chosen_ : slot.window > 0 ? slot.window : UINT32_MAX;
    const double keys =
        std::min<double>((work_.depth + (work_.tokens + 1) / 2.0) / slot.ratio, most);
    demand.memory_bytes += passes_ * keys * slot.page_bytes() / slot.layout.positions;
    add_product(kernels::WeightType::kF32, work_.tokens * keys * macs_each);
  }

  void add_product(kernels::WeightType type, double macs) {
    (kernels::is_integer(type) ? demand.integer_macs : demand.float_macs) += macs;
  }

  const families::Model& model_;
  base::KvType kv_type_;
  const Case& work_;
  double passes_;
  std::uint32_t most_chosen_ = 0;  // by the latest indexer
  double picks_ = 0;               // of a token, in all layers
};

}  // namespace

Demand find_demand(const families::Model& model, base::KvType kv_type, const Case& work) {
  Tally tally(model, kv_type, work);
  for (std::size_t layer = 0; layer < model.own_layers(); ++layer) tally.add_layer(layer);
  for (const families::DenseWeight& weight : model.plan.dense) tally.add_dense(weight);
  return tally.demand;
}

}  // namespace larder::cli
