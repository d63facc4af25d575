// Qwen3.8: Qwen3.5's blocks on gated lanes. Its attention sees the groups of tokens that an indexer
// picks, and a layer may look up n-grams in a table that stays on disk.
#include <limits>

#include "shared/families/blocks.h"
#include "shared/families/family.h"
#include "shared/families/listed_hashes.h"

namespace larder::families::known {
namespace {

using enum Role;
using enum Site;

constexpr Key kStreams{"hc_count", "hyper_connection.count", kMaxStreams};
constexpr Key kStreamRank{"hc_lowrank", "hyper_connection.low_rank", key::kMaxWidth};
constexpr Key kIndexHeads{"indexer_n_heads", "attention.indexer.head_count", 1024};
constexpr Key kIndexKvHeads{"indexer_kv_heads", ""};
constexpr Key kIndexWidth{"indexer_head_dim", "attention.indexer.key_length", 1024};
constexpr Key kIndexBudget{"indexer_budget", "attention.indexer.top_k", key::kIndexedKeys.most};
constexpr Key kGroupTokens{"indexer_compress_ratio", "", 1024};
constexpr Key kMemoryLayers{"ple_layer_ids", "ple.layers"};
constexpr Key kMemoryWidth{"ple_embed_dim", "", 1 << 16};
constexpr Key kMemoryHeadWidth{"", "embedding_length_per_layer_input", 1024};
constexpr Key kFiller{"eos_token_id", "ple.eos_token_id"};
constexpr Key kMemoryTaps{"ple_conv_kernel_size", "ple.conv_kernel", 64};
constexpr Key kLongestNgram{"ngram_size", "ple.ngram_size", 16};
constexpr Key kHeadsPerNgram{"heads_per_ngram", "ple.heads_per_ngram", 64};

constexpr TensorName kNames[] = {
    {{kLaneNorm, kMixer},
     "model.layers.{L}.attn_hyper_connection.hc_norm.weight",
     "blk.{L}.hc_attn_norm.weight"},
    {{kLaneGateDown, kMixer},
     "model.layers.{L}.attn_hyper_connection.input_mix_weight_down.weight",
     "blk.{L}.hc_attn_down.weight"},
    {{kLaneGateUp, kMixer},
     "model.layers.{L}.attn_hyper_connection.input_mix_weight_up.weight",
     "blk.{L}.hc_attn_up.weight"},
    {{kLaneWriteGates, kMixer},
     "model.layers.{L}.attn_hyper_connection.block_inject_weight.weight",
     "blk.{L}.hc_attn_inject.weight"},
    {{kLaneNorm, kFeedForward},
     "model.layers.{L}.mlp_hyper_connection.hc_norm.weight",
     "blk.{L}.hc_ffn_norm.weight"},
    {{kLaneGateDown, kFeedForward},
     "model.layers.{L}.mlp_hyper_connection.input_mix_weight_down.weight",
     "blk.{L}.hc_ffn_down.weight"},
    {{kLaneGateUp, kFeedForward},
     "model.layers.{L}.mlp_hyper_connection.input_mix_weight_up.weight",
     "blk.{L}.hc_ffn_up.weight"},
    {{kLaneWriteGates, kFeedForward},
     "model.layers.{L}.mlp_hyper_connection.block_inject_weight.weight",
     "blk.{L}.hc_ffn_inject.weight"},
    {{kLaneNorm, kEnd}, "model.hyper_connection_mixer.hc_norm.weight", "output_hc_norm.weight"},
    {{kLaneGateDown, kEnd},
     "model.hyper_connection_mixer.input_mix_weight_down.weight",
     "output_hc_down.weight"},
    {{kLaneGateUp, kEnd},
     "model.hyper_connection_mixer.input_mix_weight_up.weight",
     "output_hc_up.weight"},
    {{kPoolValues, kIndex}, "", "blk.{L}.indexer.k_proj.weight"},
    {kIndexQuery, "model.layers.{L}.self_attn.indexer.index_qk_proj.weight",
     "blk.{L}.indexer.q_proj.weight"},
    {kIndexQueryNorm, "model.layers.{L}.self_attn.indexer.q_layernorm.weight",
     "blk.{L}.indexer.q_norm.weight"},
    {{kPoolNorm, kIndex}, "model.layers.{L}.self_attn.indexer.k_layernorm.weight", ""},
    {kMemoryTable, "model.layers.{L}.ple.ple_embedding.ngram_embedding.shard_{E}.weight", ""},
    {kMemoryMultipliers, "model.layers.{L}.ple.ple_embedding.layer_multipliers", ""},
    {kMemoryHeadRows, "model.layers.{L}.ple.ple_embedding.ngram_heads_vocab_sizes", ""},
    {kMemoryHeadStarts, "model.layers.{L}.ple.ple_embedding.ngram_heads_offsets", ""},
    {kMemoryKey, "model.layers.{L}.ple.key_proj.weight", "blk.{L}.ple_key.weight"},
    {kMemoryValue, "model.layers.{L}.ple.value_proj.weight", "blk.{L}.ple_value.weight"},
    {kMemoryKeyNorm, "model.layers.{L}.ple.norm_key.weight", "blk.{L}.ple_norm_key.weight"},
    {kMemoryQueryNorm, "model.layers.{L}.ple.norm_query.weight", "blk.{L}.ple_norm_query.weight"},
    {kMemoryConvolutionNorm, "model.layers.{L}.ple.norm_conv.weight",
     "blk.{L}.ple_norm_conv.weight"},
    {{kConvolution, kMemory}, "model.layers.{L}.ple.conv1d.weight", "blk.{L}.ple_conv1d.weight"},
    // A GGUF made from the BF16 release joins each of these to the matrix that shares its input.
    {{kLaneGateDown, kMixer}, "", "blk.{L}.hc_attn_down_inject.weight"},
    {{kLaneGateDown, kFeedForward}, "", "blk.{L}.hc_ffn_down_inject.weight"},
    {kDeltaInputs, "", "blk.{L}.attn_qkv_gate.weight"},
    {kDeltaStrength, "", "blk.{L}.ssm_beta_alpha.weight"},
};

Connection gated_connection(Decoder& decoder, Site site) {
  decoder.set_streams(std::vector<float>(decoder.config.count(kStreams, 4)));
  const std::uint32_t rank = decoder.config.count(kStreamRank, 320);
  const std::uint32_t width = decoder.streams() * decoder.hidden();
  const Part down{kLaneGateDown, site}, write{kLaneWriteGates, site};
  GatedHyperConnection streams{.rank = rank,
                               .up = decoder.linear({kLaneGateUp, site}, width, rank)};
  if (site == kEnd) {
    streams.down = decoder.linear(down, rank, width);
  } else {
    const auto [first, second] = take_pair(decoder, down, rank, write, decoder.streams(), width);
    streams.down = decoder.linear(down, first);
    streams.write_gates = decoder.linear(write, second, DenseUse::kChoice);
  }
  return {decoder.stream_norm({kLaneNorm, site}), streams};
}

constexpr ClassDefaults kDefaults{.layers = 40,
                                  .hidden = 2048,
                                  .heads = 16,
                                  .kv_heads = 2,
                                  .head_width = 256,
                                  .vocabulary = 248320,
                                  .context = 32768,
                                  .epsilon = 1e-6F,
                                  .rope = {.rotated_share = 0.25},
                                  .norms_add_one = true,
                                  .connection = gated_connection};

// Some GGUF files have zero by a slip of their converter, and get the release's.
std::uint32_t group_tokens(const Decoder& decoder) {
  const Config& config = decoder.config;
  if (!config.is_gguf()) return config.count(kGroupTokens, 4);
  const double listed =
      config.of_layer(key::kRatios, decoder.layer(), kGroupTokens.most).value_or(0);
  return listed < 1 ? 4 : static_cast<std::uint32_t>(listed);
}

Attention sparse_attention(Decoder& decoder) {
  const Config& config = decoder.config;
  Attention a = gated_attention(decoder);
  Indexer& i = a.indexer.emplace(Indexer{.heads = config.count(kIndexHeads, 4),
                                         .width = config.count(kIndexWidth, 128),
                                         .top_k = config.count(kIndexBudget, 2048)});
  if (config.count(kIndexKvHeads).value_or(1) != 1)
    config.refuse(kIndexKvHeads, "this family has one");
  if (i.width < decoder.rope_settings().width)
    config.refuse(kIndexWidth, "must be at least the rotated width");
  const std::uint32_t ratio = group_tokens(decoder);
  choose_groups_of(ratio, config, kIndexBudget, i);
  const auto [queries, keys] = take_pair(decoder, kIndexQuery, i.heads * i.width,
                                         {kPoolValues, kIndex}, i.width, decoder.hidden());
  i.query = decoder.linear(kIndexQuery, queries);
  i.query_norm = decoder.norm(kIndexQueryNorm, i.width);
  i.slot = add_key_slot(decoder, i.width, ratio);
  i.keys = {.width = i.width,
            .values = decoder.linear({kPoolValues, kIndex}, keys),
            .norm = decoder.norm({kPoolNorm, kIndex}, i.width),
            .slot = i.slot};
  pool_groups(decoder, *i.keys);
  return a;
}

DeltaNet gated_delta_net(Decoder& decoder) {
  DeltaNet net = delta_net(decoder);
  const std::string gate = decoder.config.keys()
                               .text("output_gate_type")
                               .value_or(decoder.config.is_gguf() ? "sigmoid" : "silu");
  if (gate != "silu" && gate != "sigmoid")
    decoder.config.keys().refuse("output_gate_type", "only silu and sigmoid are supported");
  if (gate == "sigmoid") net.gating = kernels::Gating::kSigmoid;
  return net;
}

// A folder has the table in shards, and the hash's constants as tensors.
void take_stored_hash(Decoder& decoder, const HashShape& shape, NgramMemory& memory) {
  Weights& weights = decoder.weights;
  const auto [longest, heads, columns] = shape;
  memory.multipliers =
      weights.read_integers(decoder.id(kMemoryMultipliers), longest, 0,
                            std::numeric_limits<std::int64_t>::max() / decoder.vocabulary());
  RowTable table{.rows_per_token = heads};
  std::uint64_t rows = 0;
  for (TensorId id = decoder.id(kMemoryTable); id.expert == 0 || weights.has(id); ++id.expert) {
    const auto held = static_cast<std::uint32_t>(weights.outer_extent(id));
    rows += table.shards.emplace_back(weights.take(id, {held, columns})).rows;
  }
  const auto starts = weights.read_integers(decoder.id(kMemoryHeadStarts), heads, 0, rows);
  const auto sizes = weights.read_integers(decoder.id(kMemoryHeadRows), heads, 1, rows);
  for (std::uint32_t head = 0; head < heads; ++head) {
    if (starts[head] + sizes[head] > rows)
      weights.refuse_tensor(decoder.id(kMemoryHeadRows), "reaches past the table's last shard");
    memory.heads.push_back({starts[head], sizes[head]});
  }
  memory.table = decoder.add(std::move(table));
}

NgramMemory ngram_memory(Decoder& decoder) {
  const Config& config = decoder.config;
  const std::uint32_t longest = config.count(kLongestNgram, 3), hidden = decoder.hidden();
  const std::uint32_t heads = (longest - 1) * config.count(kHeadsPerNgram, 8);
  const std::uint32_t width = config.is_gguf() ? heads * config.count(kMemoryHeadWidth, 0)
                                               : config.count(kMemoryWidth, hidden);
  if (heads == 0 || width % heads != 0)
    config.refuse(kLongestNgram, "its heads must divide ple_embed_dim");
  const std::vector<std::uint32_t> ends = config.keys().indices(config.spell(kFiller));
  if (ends.empty() || ends.front() >= decoder.vocabulary())
    config.refuse(kFiller, "the n-gram table needs one of the vocabulary");
  NgramMemory memory{.filler = ends.front(),
                     .ends_at_filler = true,
                     .tokens = decoder.add_floats(longest - 1),
                     .key = decoder.linear(kMemoryKey, decoder.streams() * hidden, width),
                     .value = decoder.linear(kMemoryValue, hidden, width),
                     .key_norm = decoder.stream_norm(kMemoryKeyNorm),
                     .query_norm = decoder.stream_norm(kMemoryQueryNorm),
                     .convolution = decoder.convolution(kMemory, decoder.streams() * hidden,
                                                        config.count(kMemoryTaps, 4), longest),
                     .convolution_norm = decoder.stream_norm(kMemoryConvolutionNorm)};
  (config.is_gguf() ? take_listed_hash : take_stored_hash)(decoder, {longest, heads, width / heads},
                                                           memory);
  return memory;
}

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults);
  const Mixture mixture{.experts = config.count(key::kExperts, 512),
                        .top_k = config.count(key::kTopK, 10),
                        .width = config.count(key::kExpertWidth, 512),
                        .renormalise = config.flag(key::kRenormalise).value_or(true)};
  const std::vector<bool> delta =
      delta_layers(decoder, {"qwen_sparse_attention", "full_attention"});
  const auto remembers =
      config.listed_layers(kMemoryLayers, decoder.layer_count(), config.is_gguf() ? 0 : 1);
  while (!decoder.is_done()) {
    const std::uint32_t layer = decoder.layer();
    std::optional<NgramMemory> memory;
    if (remembers && (*remembers)[layer]) memory = ngram_memory(decoder);
    Mixer mixer = delta[layer] ? Mixer(gated_delta_net(decoder)) : Mixer(sparse_attention(decoder));
    decoder.add_layer(std::move(mixer), gated_shared_network(decoder, mixture), std::move(memory));
  }
  return decoder.finish();
}

}  // namespace

Family qwen4_exp() {
  return {.name = "qwen4_exp",
          .alias = "qwen4_exp_text",
          .gguf_architecture = "qwen4exp",
          .converts = false,
          .tensor_names = kNames,
          .describe = describe};
}

}  // namespace larder::families::known
