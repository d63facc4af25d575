// Builds the Model of a decoder, a layer at a time. A family asks the functions in
// blocks.h for the blocks that it has, adjusts them, and adds them in order.
#pragma once

#include <cstdint>
#include <optional>

#include "shared/families/config.h"
#include "shared/families/model.h"
#include "shared/families/rope_settings.h"
#include "shared/families/weights.h"

namespace larder::families {

class Decoder;

inline constexpr TensorName kEmbedding{"model.embed_tokens.weight", "token_embd.weight"};
inline constexpr TensorName kEmbeddingNorm{"model.embed_norm.weight", "token_embd_norm.weight"};
inline constexpr TensorName kAttentionNorm{".input_layernorm.weight", ".attn_norm.weight"};
inline constexpr TensorName kFeedForwardNorm{".post_attention_layernorm.weight",
                                             ".ffn_norm.weight"};
inline constexpr TensorName kFinalNorm{"model.norm.weight", "output_norm.weight"};
inline constexpr TensorName kHead{"lm_head.weight", "output.weight"};
inline constexpr TensorName kHeadBias{"lm_head.bias", "output.bias"};
inline constexpr TensorName kRopeDivisors{"", "rope_freqs.weight"};

// Where a residual connection is: before a mixer, before a feed-forward network, or at the end.
enum class Place { kMixer, kFeedForward, kEnd };

// A residual connection's tensor, which has a name for each place.
struct NamesByPlace {
  constexpr const TensorName& operator[](Place place) const {
    if (place == Place::kEnd) return end;
    return place == Place::kMixer ? mixer : feed_forward;
  }

  TensorName mixer, feed_forward, end = {};
};

// A pre-norm and a plain residual sum.
Connection plain_connection(Decoder& decoder, Place place);

// The defaults of the family's config class in transformers, and what holds for all its layers.
struct ClassDefaults {
  std::uint32_t layers = 0;
  std::uint32_t hidden = 0;
  std::uint32_t heads = 0;
  std::optional<std::uint32_t> kv_heads;    // none: as many as heads
  std::optional<std::uint32_t> head_width;  // none: the heads divide the hidden size
  std::uint32_t vocabulary = 0;
  std::uint32_t context = 0;
  float epsilon = 0;
  RopeDefaults rope;
  bool attention_bias = false;
  bool norms_add_one = false;
  std::uint32_t draft_layers = 0;
  bool norms_embedding = false;
  std::string_view activation = "silu";  // or several spellings, with '|' between them
  Connection (*connection)(Decoder&, Place) = plain_connection;
  // A GGUF may declare draft layers that it neither holds nor counts in block_count.
  bool gguf_may_omit_drafts = false;
  // For a draft head that is not one more of the family's layers.
  BlockHead (*block_head)(Decoder&) = nullptr;
  bool biases_output = true;  // attention_bias covers attention's output matrix too
  bool tied_head = false;
  Key epsilon_key = key::kEpsilon;
  std::string_view activation_key = "hidden_act";
  // For an MTP head that keeps all the residual streams: its own final connection.
  Connection (*draft_streams)(Decoder&) = nullptr;
  bool is_encoder = false;
};

// A layer's feed-forward block, with its experts.
struct Network {
  FeedForward description;
  ExpertLayer experts;
};

class Decoder {
 public:
  Decoder(const Config& settings, Weights& tensors, const ClassDefaults& class_defaults,
          const Purpose& purpose = {});

  std::uint32_t layer_count() const { return layer_count_; }
  std::uint32_t draft_layers() const { return draft_layers_; }
  std::uint32_t hidden() const { return model_.hidden; }
  std::uint32_t vocabulary() const { return model_.vocabulary; }
  std::uint32_t streams() const { return model_.stream_weights.size(); }
  std::uint32_t context() const { return config.count(key::kContext, defaults.context); }
  Task task() const { return model_.task; }
  Pooler& pooler() { return model_.pooler.value(); }  // of a model that does not generate
  float epsilon() const { return epsilon_; }
  const RopeSettings& rope_settings() const { return model_.rope_settings; }

  // The layer that is being built.
  std::uint32_t layer() const { return static_cast<std::uint32_t>(model_.layers.size()); }
  bool is_done() const { return layer() == layer_count_ + (adds_draft_head() ? 1 : 0); }
  // The MTP head's layer follows the layer_count() others. Per-layer settings do not cover it.
  bool is_draft_head() const { return layer() == layer_count_; }
  TensorId id(const TensorName& name) const { return {name, layer()}; }
  bool has(const TensorName& name) const { return weights.has(id(name)); }

  // These take that layer's tensors, or those that belong to no layer.
  StoredMatrix take(const TensorName& name, const Shape& shape) {
    return weights.take(id(name), shape);
  }
  Linear linear(const TensorName& name, std::uint32_t rows, std::uint32_t columns,
                DenseUse use = DenseUse::kProduct);
  Linear linear(const TensorName& name, const StoredMatrix& stored,
                DenseUse use = DenseUse::kProduct);
  WeightId numbers(const TensorName& name, const Shape& shape,
                   Adjustment adjustment = Adjustment::kNone, float factor = 1);
  Norm norm(const TensorName& name, std::uint32_t width);
  // Without weights, over each `run` channels.
  Norm plain_norm(std::uint32_t run) const { return {.epsilon = epsilon_, .run = run}; }
  // Normalises each residual stream separately, with its own weights.
  Norm stream_norm(const TensorName& name);
  Convolution convolution(const TensorName& name, std::uint32_t channels, std::uint32_t taps,
                          std::uint32_t dilation = 1);

  WeightId add(const DenseWeight& weight);
  DenseWeight& weight(WeightId id) { return model_.plan.dense.at(id); }
  SlotId add(const Slot& slot);
  Slot& slot(SlotId id) { return model_.slots.at(id); }
  SlotId add_floats(std::uint64_t count) {
    return add({.kind = Slot::Kind::kFloats, .floats = count});
  }
  std::uint32_t add(RowTable table);
  void set_streams(std::vector<float> first_weights) {
    model_.stream_weights = std::move(first_weights);
  }

  Rope rope(std::uint32_t head_width);
  // In a family with several RoPEs, pass the one that `rope-scaling` stretches.
  Rope rope(const RopeSettings& settings);
  // In a family whose layers with a sliding window have their own.
  Rope window_rope(std::uint32_t head_width) const;

  // Gives attention without keys of its own the cache of the latest that has the same heads and
  // window, if there is one.
  bool share_keys(Attention& attention);

  // A layer is any list of branches. Each takes `defaults.connection`, which a family may adjust.
  Branch branch(Mixer mixer);
  Branch branch(Network network);
  void add_layer(Layer layer);
  // The usual two.
  void add_layer(Mixer mixer, Network network, std::optional<NgramMemory> memory = {});
  Model finish();

  const Config& config;
  Weights& weights;
  const ClassDefaults& defaults;

 private:
  bool adds_draft_head() const { return has_draft_head_ && defaults.block_head == nullptr; }
  std::uint32_t read_vocabulary() const;
  void take_ends(const Purpose& purpose);

  std::uint32_t draft_layers_;
  std::uint32_t layer_count_;
  float epsilon_;
  bool has_draft_head_ = false;
  std::size_t own_slots_ = 0;
  std::optional<std::uint32_t> most_tokens_;
  Model model_;
};

}  // namespace larder::families
