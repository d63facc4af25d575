#include "shared/families/decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cassert>
#include <tuple>

#include "shared/base/error.h"
#include "shared/families/draft_head.h"
#include "shared/families/rope.h"

namespace larder::families {
namespace {

constexpr Key kTiedHead{"tie_word_embeddings", ""};
constexpr Key kOlderUnpadded{"", "unpadded_vocab_size"};  // the first Inkling's
constexpr float kLeastDivisor = 1e-3F, kStillDivisor = 1e20F;
constexpr Key kCausal{"is_causal", "attention.causal"};

// Settings that would change the result, and that no block carries out.
void refuse_unsupported(const Config& config, const ClassDefaults& defaults) {
  const std::optional<std::string> activation = config.keys().text(defaults.activation_key);
  const std::vector<std::string_view> supported = alternatives(defaults.activation);
  if (activation &&
      std::ranges::count(supported, activation == "swish" ? "silu" : *activation) == 0) {
    config.keys().refuse(defaults.activation_key,
                         fmt::format("only {} is supported", supported.front()));
  }
  if (!defaults.is_encoder && config.flag(kCausal) == false)
    config.refuse(kCausal, "a model that attends to later tokens cannot generate text");
  if (config.keys().flag("mlp_bias") == true) {
    config.keys().refuse("mlp_bias", "feed-forward biases are not supported");
  }
  if (config.keys().number("attention.temperature_scale", 0, 1e9).value_or(0) != 0) {
    config.keys().refuse("attention.temperature_scale",
                         "scaling queries by their position is not supported");
  }
}

}  // namespace

Connection plain_connection(Decoder& decoder, Place place) {
  constexpr NamesByPlace kNorms{kAttentionNorm, kFeedForwardNorm, kFinalNorm};
  return {decoder.norm(kNorms[place], decoder.hidden())};
}

Decoder::Decoder(const Config& settings, Weights& tensors, const ClassDefaults& class_defaults,
                 const Purpose& purpose)
    : config(settings),
      weights(tensors),
      defaults(class_defaults),
      draft_layers_(config.count_from_zero(key::kDraftLayers)
                        .value_or(config.is_gguf() ? 0 : defaults.draft_layers)),
      layer_count_(config.count(key::kLayers, defaults.layers)),
      epsilon_(config.number(defaults.epsilon_key, defaults.epsilon)),
      most_tokens_(purpose.most_tokens) {
  refuse_unsupported(config, defaults);
  if (config.is_gguf()) {  // which counts the draft layers among the others
    if (draft_layers_ >= layer_count_)
      config.refuse(key::kDraftLayers, "that leaves no other layer");
    if (defaults.gguf_may_omit_drafts && !weights.has({kDraftJoin, layer_count_ - draft_layers_}))
      draft_layers_ = 0;
    layer_count_ -= draft_layers_;
  }
  has_draft_head_ = weights.find_draft_head(layer_count_);
  model_.hidden = config.count(key::kHidden, defaults.hidden);
  model_.max_context = context();
  model_.task = purpose.task;
  if (purpose.task != Task::kGeneration) {
    config.refuse_gguf("model_type", "a model that embeds or reranks cannot be converted");
    model_.pooler = {.pooling = purpose.pooling, .squashes = purpose.squashes};
  }
  take_ends(purpose);
}

// Takes the embedding, the output head and the final norm. Rows that only pad the vocabulary are
// left out.
void Decoder::take_ends(const Purpose& purpose) {
  const std::uint32_t padded = read_vocabulary();
  model_.vocabulary = std::min(
      padded,
      config.count(config.has(key::kUnpadded) ? key::kUnpadded : kOlderUnpadded).value_or(padded));
  const auto rows_of = [&](const TensorName& name) {
    return take(name, {padded, hidden()}).slice_rows(0, model_.vocabulary);
  };
  // A tied pair is saved under either of its names.
  const bool head_only = config.flag(kTiedHead) == true && !has(kEmbedding) && has(kHead);
  model_.embedding = linear(kEmbedding, rows_of(head_only ? kHead : kEmbedding)).weight;
  const bool tied =
      head_only ||
      (config.flag(kTiedHead).value_or(config.is_gguf() || defaults.tied_head) && !has(kHead));
  model_.head = tied || model_.pooler ? Linear{model_.embedding} : linear(kHead, rows_of(kHead));
  if (has(kHeadBias) && !model_.pooler) model_.head.bias = numbers(kHeadBias, {padded});
  if (purpose.verdict) {
    const TensorName& name = tied && !head_only ? kEmbedding : kHead;
    const auto row_of = [&](std::uint32_t token) {
      if (token >= vocabulary())
        weights.refuse_tensor(id(name), fmt::format("has no row for the verdict {}", token));
      return linear(name, rows_of(name).slice_rows(token, 1), DenseUse::kChoice);
    };
    pooler().score = row_of(purpose.verdict->yes);
    pooler().counter_score = row_of(purpose.verdict->no);
  }
  if (defaults.norms_embedding) model_.embedding_norm = norm(kEmbeddingNorm, hidden());
  model_.final_connection = defaults.connection(*this, Place::kEnd);
}

// Most GGUF files have no key for it. An absurd extent is clamped, and then fails as a shape.
std::uint32_t Decoder::read_vocabulary() const {
  if (!config.is_gguf()) return config.count(key::kVocabulary, defaults.vocabulary);
  return std::clamp<std::uint64_t>(weights.outer_extent({kEmbedding}), 1, key::kVocabulary.most);
}

WeightId Decoder::add(const DenseWeight& weight) {
  model_.plan.dense.push_back(weight);
  return static_cast<WeightId>(model_.plan.dense.size() - 1);
}

SlotId Decoder::add(const Slot& slot) {
  assert(slot.ratio == 1 || (slot.ratio > 1 && slot.key_width == 0));
  model_.slots.push_back(slot);
  return static_cast<SlotId>(model_.slots.size() - 1);
}

std::uint32_t Decoder::add(RowTable table) {
  assert(!table.shards.empty());
  model_.plan.tables.push_back(std::move(table));
  return static_cast<std::uint32_t>(model_.plan.tables.size() - 1);
}

Linear Decoder::linear(const TensorName& name, std::uint32_t rows, std::uint32_t columns,
                       DenseUse use) {
  return linear(name, take(name, {rows, columns}), use);
}

Linear Decoder::linear(const TensorName& name, const StoredMatrix& stored, DenseUse use) {
  const kernels::WeightType type = stored.gathered_scales ? kernels::WeightType::kF32 : stored.type;
  return {add({id(name), stored, type, use})};
}

WeightId Decoder::numbers(const TensorName& name, const Shape& shape, Adjustment adjustment,
                          float factor) {
  return add({.id = id(name),
              .stored = take(name, shape),
              .adjustment = config.is_gguf() ? Adjustment::kNone : adjustment,
              .factor = config.is_gguf() ? 1 : factor});
}

Norm Decoder::norm(const TensorName& name, std::uint32_t width) {
  return {numbers(name, {width}, defaults.norms_add_one ? Adjustment::kPlusOne : Adjustment::kNone),
          epsilon_};
}

Norm Decoder::stream_norm(const TensorName& name) {
  const Shape shape = weights.outer_extent(id(name)) == streams() ? Shape{streams(), hidden()}
                                                                  : Shape{streams() * hidden()};
  return {numbers(name, shape, defaults.norms_add_one ? Adjustment::kPlusOne : Adjustment::kNone),
          epsilon_, hidden()};
}

Convolution Decoder::convolution(const TensorName& name, std::uint32_t channels, std::uint32_t taps,
                                 std::uint32_t dilation) {
  assert(taps > 0 && dilation > 0);
  Convolution c{channels, taps, dilation,
                add({.id = id(name), .stored = take(name, {channels, taps}), .transposed = true})};
  c.tail = add_floats(std::uint64_t{c.reach()} * channels);
  return c;
}

Rope Decoder::rope(std::uint32_t head_width) {
  return rope(read_rope_settings(config, defaults.rope, head_width, context()));
}

Rope Decoder::rope(const RopeSettings& settings) {
  model_.rope_settings = settings;
  if (!config.rope_scaling().empty()) {
    model_.max_context = std::clamp<double>(settings.factor * settings.original_context, context(),
                                            key::kContext.most);
  }
  Rope rope = make_rope(settings);
  if (weights.pairs_channels()) rope.pairing = RopePairing::kAdjacent;
  if (const auto factor = config.number({"", "rope.scaling.attn_factor"}))
    rope.amplitude *= *factor;
  // This is how GGUF carries llama3's scaling, learned frequencies, and pairs that stand still.
  if (has(kRopeDivisors) && (config.rope_scaling().empty() || defaults.rope.keeps_divisors)) {
    const auto divisors = weights.read_floats({kRopeDivisors}, settings.width / 2, kLeastDivisor);
    for (std::size_t i = 0; i < divisors.size(); ++i)
      rope.frequencies[i] = divisors[i] < kStillDivisor ? rope.frequencies[i] / divisors[i] : 0;
  }
  return rope;
}

Rope Decoder::window_rope(std::uint32_t head_width) const {
  return make_rope(read_window_rope(config, defaults.rope, head_width, context()));
}

// A ring is there only while its own layer attends, so the cache moves to the pages.
bool Decoder::share_keys(Attention& attention) {
  assert(!attention.key);
  const auto shape = [](const Attention& a) {
    return std::tuple(a.kv_heads, a.key_width, a.value_width, a.window);
  };
  for (auto layer = model_.layers.rbegin(); layer != model_.layers.rend(); ++layer) {
    auto* source = std::get_if<Attention>(&layer->branches.front().block);
    if (source == nullptr || shape(*source) != shape(attention)) continue;
    attention.slot = source->slot;
    attention.ring = source->ring = false;
    slot(source->slot).kind = Slot::Kind::kPages;
    return true;
  }
  return false;
}

Branch Decoder::branch(Mixer mixer) {
  // Only now is its window settled.
  if (auto* a = std::get_if<Attention>(&mixer); a != nullptr && a->key) {
    // An encoder's keys serve only their own step, so its layers use one slot in turn.
    a->slot = a->bidirectional ? 0 : model_.slots.size();
    while (model_.slots.size() < a->slot + a->slots()) {
      add({.kind = a->ring ? Slot::Kind::kRing : Slot::Kind::kPages,
           .heads = a->kv_heads / a->slots(),
           .key_width = a->key_width,
           .value_width = a->value_width,
           .window = a->window.value_or(0)});
    }
  }
  return {defaults.connection(*this, Place::kMixer),
          std::visit([](auto& block) { return Block(std::move(block)); }, mixer)};
}

Branch Decoder::branch(Network network) {
  network.description.expert_layer = model_.plan.layers.size();
  const auto has_network = [](const Layer& each) { return each.find<FeedForward>() != nullptr; };
  network.experts.layers_before =
      std::find_if(model_.layers.rbegin(), model_.layers.rend(), has_network) -
      model_.layers.rbegin();
  model_.plan.layers.push_back(std::move(network.experts));
  return {defaults.connection(*this, Place::kFeedForward), std::move(network.description)};
}

void Decoder::add_layer(Layer layer) {
  assert(!layer.branches.empty());
  // A table has one request under way at a time, so layers cannot share one.
  assert(!layer.memory || layer.memory->table + 1 == model_.plan.tables.size());
  model_.layers.push_back(std::move(layer));
  if (is_draft_head()) own_slots_ = model_.slots.size();
}

void Decoder::add_layer(Mixer mixer, Network network, std::optional<NgramMemory> memory) {
  if (is_draft_head() && adds_draft_head()) model_.draft_head = draft_head(*this);
  add_layer({{branch(std::move(mixer)), branch(std::move(network))}, std::move(memory)});
}

Model Decoder::finish() {
  if (model_.plan.layers.empty())  // the store is for experts
    config.refuse(key::kLayers, "no layer has a feed-forward network");
  if (!config.rope_scaling().empty() && model_.rope_settings.width == 0)
    base::fail("rope-scaling is set, but this model has no RoPE");
  if (has_draft_head_ && !adds_draft_head()) model_.block_head = defaults.block_head(*this);
  if (model_.draft_head) {
    model_.draft_head->has_state =
        std::ranges::any_of(std::span(model_.slots).subspan(own_slots_),
                            [](const Slot& each) { return each.kind != Slot::Kind::kPages; });
  }
  model_.draft_layers = layer() - layer_count_;
  if (model_.pooler)
    model_.max_context = std::min(model_.max_context, most_tokens_.value_or(UINT32_MAX));
  model_.skipped = weights.check_all_taken(layer_count_, draft_layers_);
  return std::move(model_);
}

}  // namespace larder::families
