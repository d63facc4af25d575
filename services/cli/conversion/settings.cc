#include "services/cli/conversion/settings.h"

#include <algorithm>

#include "shared/base/error.h"
#include "shared/families/blocks.h"
#include "shared/families/listed_hashes.h"
#include "shared/families/rope.h"

namespace larder::cli {
namespace {

namespace key = families::key;
using families::GgufValue, families::Key;

constexpr Key kWindowKeyWidth{"", "attention.key_length_swa"};
constexpr Key kWindowValueWidth{"", "attention.value_length_swa"};
constexpr Key kHashedLayers{"", "hash_layer_count"};
constexpr Key kLimits{"", "swiglu_clamp_exp"};
constexpr Key kSharedLimits{"", "swiglu_clamp_shexp"};

// What the description implies. Layers repeat their settings, and a key keeps its first value.
class Implied {
 public:
  explicit Implied(const families::Model& model) : model_(model) {}

  families::GgufSettings list() {
    add(key::kLayers, static_cast<std::uint32_t>(model_.layers.size()));
    if (model_.draft_layers > 0) add(key::kDraftLayers, model_.draft_layers);
    add(key::kContext, model_.max_context);
    add(key::kVocabulary, model_.vocabulary);
    add(key::kEmbeddingScale, model_.embedding_scale);
    add(key::kResidualScale, model_.residual_scale);
    add(key::kLogitDivisor, model_.logit_divisor);
    add_rope(model_.rope_settings);
    for (const families::Layer& layer : model_.layers) {
      for (const families::Branch& branch : layer.branches)
        std::visit([this](const auto& block) { this->add_block(block); }, branch.block);
      if (has_lone_blocks()) add_lone_counts(layer);
      if (layer.memory) add_memory(*layer.memory);
      ++layer_;
    }
    add_counts();
    add(key::kDenseLayers, leading([](const auto& network) { return !network.router; }));
    add(key::kFeedForwardWidth, model_.feed_forward(0).width);
    return std::move(settings_);
  }

 private:
  void add(const Key& key, GgufValue value) { settings_.emplace(key.gguf, std::move(value)); }

  template <typename Value>
  std::vector<Value>& list_of(const Key& key, std::size_t size = 0, Value fill = {}) {
    return std::get<std::vector<Value>>(
        settings_.try_emplace(std::string(key.gguf), std::vector<Value>(size, fill)).first->second);
  }

  // For a key that always lists the layers. Those that give no value have `others`.
  template <typename Value>
  void set_in_list(const Key& key, Value value, Value others = {}) {
    list_of<Value>(key, model_.layers.size(), others)[layer_] = value;
  }

  // For a count that lists the layers only if they differ.
  void set_count(const Key& key, std::uint32_t count) { counts_[key.gguf].emplace(layer_, count); }

  void add_counts() {
    for (const auto& [name, counts] : counts_) {
      const std::uint32_t first = counts.begin()->second;
      if (std::ranges::all_of(counts, [&](const auto& entry) { return entry.second == first; })) {
        add({"", name}, first);
        continue;
      }
      for (const auto& [layer, count] : counts)
        list_of<std::int32_t>({"", name}, model_.layers.size())[layer] =
            static_cast<std::int32_t>(count);
    }
  }

  // How many feed-forward networks pass the test before one fails it.
  template <typename Test>
  std::uint32_t leading(Test test) const {
    std::uint32_t count = 0;
    while (count < model_.plan.layers.size() && test(model_.feed_forward(count))) ++count;
    return count;
  }

  bool has_lone_blocks() const { return model_.layers.front().branches.size() == 1; }

  // Where a layer is one block, these two counts tell which kind.
  void add_lone_counts(const families::Layer& layer) {
    const auto* network = layer.find<families::FeedForward>();
    set_count(key::kKvHeads, 0);
    set_count(key::kFeedForwardWidth, network != nullptr ? network->width : 0);
  }

  void add_rotation(const families::Rope& rope) {
    if (model_.rope_settings.width > 0 && rope.frequencies.empty())
      set_in_list(key::kRotatingLayers, false, true);
  }

  // How many pairs turn with each axis of a position. GGUF has room for four axes.
  void add_sections(const families::Rope& rope) {
    std::vector<std::int32_t> sections(4);
    for (const std::uint8_t axis : rope.axes) ++sections.at(axis);
    if (!rope.axes.empty()) add({"", "rope.dimension_sections"}, sections);
  }

  // The list leaves out a draft head's layer.
  void set_indexed(bool is_indexed, bool others) {
    if (layer_ < model_.own_layers())
      list_of(key::kIndexedLayers, model_.own_layers(), others)[layer_] = is_indexed;
  }

  // Whether the model has attention with a window, and attention without.
  bool mixes_windows() const {
    bool windowed = false, full = false;
    for (const families::Layer& layer : model_.layers) {
      if (const auto* a = layer.find<families::Attention>()) (a->window ? windowed : full) = true;
    }
    return windowed && full;
  }

  void add_rope(const families::RopeSettings& rope) {
    using enum families::RopeSettings::Scaling;
    if (rope.width == 0) return;
    const auto number = [this](std::string_view name, double value) {
      add({"", name}, static_cast<float>(value));
    };
    add({"", "rope.dimension_count"}, rope.width);
    number("rope.freq_base", rope.theta);
    if (rope.scaling != kLinear && rope.scaling != kYarn) return;  // llama3's is a tensor
    add({"", "rope.scaling.type"}, std::string(rope.scaling == kYarn ? "yarn" : "linear"));
    number("rope.scaling.factor", rope.factor);
    if (rope.scaling == kLinear) return;
    add({"", "rope.scaling.original_context_length"}, rope.original_context);
    add({"", "rope.scaling.yarn_truncate"}, rope.truncate);
    number("rope.scaling.yarn_beta_fast", rope.high_turns);
    number("rope.scaling.yarn_beta_slow", rope.low_turns);
    if (rope.score_strength > 0)
      number("rope.scaling.yarn_log_multiplier", rope.score_strength / 10);
    if (rope.amplitude || rope.strength != rope.score_strength)
      number("rope.scaling.yarn_attn_factor", families::make_rope(rope).amplitude);
  }

  void add_block(const families::Attention& a) {
    set_count(key::kHeads, a.heads);
    set_count(key::kKvHeads, a.kv_heads);
    const bool is_second_kind = a.window && mixes_windows();
    add(is_second_kind ? kWindowKeyWidth : key::kKeyWidth, a.key_width);
    add(is_second_kind ? kWindowValueWidth : key::kValueWidth, a.value_width);
    add(key::kAttentionScale, a.scale);
    if (a.window) add(key::kWindow, *a.window);
    if (a.sinks || a.relative_bias || mixes_windows())
      set_in_list(key::kWindowedLayers, a.window.has_value());
    add_rotation(a.rope);
    add_sections(a.rope);
    if (!a.indexer) return;
    set_indexed(true, false);
    set_in_list<std::int32_t>(key::kRatios, model_.slots[a.indexer->slot].ratio);
  }

  void add_block(const families::LatentAttention& a) {
    if (a.rope.pairing != families::RopePairing::kAdjacent)
      base::fail("GGUF has no form for rope_interleave: false");
    set_count(key::kHeads, a.heads);
    set_count(key::kKvHeads, 1);
    add(key::kRotatedWidth, a.rotated_width);
    add(key::kKeyWidth, a.latent_width + std::max(a.rotated_width, model_.rope_settings.width));
    add(key::kValueWidth, a.latent_width);
    add(key::kExpandedKeyWidth, a.plain_width + a.rotated_width);
    add(key::kQueryLatent, a.query_latent_width);
    add_rotation(a.rope);
    if (a.sparse) set_indexed(a.indexer.has_value(), true);
    if (a.indexer && a.indexer->keys) add(key::kLayerNormEpsilon, a.indexer->keys->norm.epsilon);
  }

  void add_block(const families::CompressedAttention& a) {
    add(key::kValueWidth, a.width);
    set_in_list<std::int32_t>(key::kRatios, a.entries ? model_.slots[*a.entries].ratio : 0);
    add(kHashedLayers, leading([](const auto& network) {
          return network.router && !network.router->by_token.empty();
        }));
  }

  void add_block(const families::DeltaNet& d) {
    if (d.decay_down) {  // GGUF marks a KDA layer by zero KV heads
      set_count(key::kHeads, d.value_heads);
      set_count(key::kKvHeads, 0);
      return;
    }
    add(key::kDeltaValueChannels, d.value_channels());
    set_in_list(key::kRecurrentLayers, true);
    const auto first_other = std::ranges::find_if(model_.layers, [](const families::Layer& layer) {
      return layer.find<families::DeltaNet>() == nullptr;
    });
    add(key::kAttentionInterval,
        static_cast<std::uint32_t>(first_other - model_.layers.begin() + 1));
  }

  void add_block(const families::Mamba& m) { add(key::kDeltaValueChannels, m.inner_width()); }

  static void add_block(const families::LayerEmbedding& /*embedding*/) {}

  void add_block(const families::FeedForward& network) {
    if (network.gating.kind == kernels::Gating::kClampedSilu) {
      const float limit = network.gating.gate_limit;
      set_in_list(kLimits, limit, limit);
      if (network.shared.empty() || !network.shared.front().gating)
        set_in_list(kSharedLimits, limit, limit);
    }
    if (network.parallel)
      set_count(key::kFeedForwardWidth, model_.plan.dense[network.parallel->gate.weight].rows());
    if (!network.router) return set_count(key::kFeedForwardWidth, network.width);
    const families::Router& router = *network.router;
    set_count(key::kExpertWidth, network.width);
    add(key::kRenormalise, router.renormalise);
    add(key::kScoring, router.scoring == families::Scoring::kSoftmax   ? 1U
                       : router.scoring == families::Scoring::kSigmoid ? 2U
                                                                       : 4U);
    add(key::kRoutedScale, router.scale);
    add(key::kGroups, router.groups);
    add(key::kTopKGroups, router.top_k_groups);
    std::uint32_t shared_width = 0;
    for (const families::SharedExpert& shared : network.shared) shared_width += shared.width;
    add(key::kSharedExperts, shared_width / network.width);
    if (shared_width > 0) add(key::kSharedWidth, shared_width);
  }

  // The tables are joined, so a head's rows follow those of the earlier tables.
  void add_memory(const families::NgramMemory& memory) {
    std::uint64_t earlier = 0;
    for (const families::RowTable& table : std::span(model_.plan.tables).first(memory.table)) {
      for (const families::StoredMatrix& shard : table.shards) earlier += shard.rows;
    }
    add(key::kTableWidth, model_.plan.tables[memory.table].columns());
    list_of<std::int32_t>(key::kTableLayers).push_back(static_cast<std::int32_t>(layer_));
    std::ranges::copy(memory.multipliers,
                      std::back_inserter(list_of<std::uint64_t>(key::kMultipliers)));
    for (const kernels::ops::TableRange& head : memory.heads) {
      list_of<std::uint64_t>(key::kHeadStarts).push_back(earlier + head.first_row);
      list_of<std::uint64_t>(key::kHeadRows).push_back(head.rows);
    }
  }

  const families::Model& model_;
  std::uint32_t layer_ = 0;
  families::GgufSettings settings_;
  std::map<std::string_view, std::map<std::uint32_t, std::uint32_t>> counts_;  // by key and layer
};

}  // namespace

families::GgufSettings list_settings(const families::Model& model,
                                     const families::GgufNotes& notes) {
  families::GgufSettings settings = notes.stated;
  settings.merge(Implied(model).list());
  for (const auto& [name, value] : notes.read) {
    if (name != key::kDraftLayers.gguf) settings.emplace(name, value);
  }
  return settings;
}

}  // namespace larder::cli
