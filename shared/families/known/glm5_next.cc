// GLM-5.3-Flash: hyper-connections, KDA in most layers, and in the rest MLA over the groups of
// tokens that an indexer selects. It has no positional encoding.
#include "shared/families/blocks.h"
#include "shared/families/family.h"

namespace larder::families::known::glm5_next {
namespace {

constexpr Key kGroupTokens{"index_kpool", "attention.indexer.kpool", 1024};
constexpr Key kSeesOpenGroup{"index_kpool_always_select_tail",
                             "attention.indexer.kpool_select_tail"};

constexpr TensorName kIndexGate{".self_attn.indexer.index_kpool_compress_gate",
                                ".indexer_compressor_gate.weight"};
constexpr TensorName kIndexGateBias{".self_attn.indexer.index_kpool_compress_ape",
                                    ".indexer_compressor_ape.weight"};

// At the end the streams are averaged.
Connection connection(Decoder& decoder, Place place) {
  return place == Place::kEnd ? plain_connection(decoder, place) : hyper_connection(decoder, place);
}

constexpr ClassDefaults kDefaults{.layers = 45,
                                  .hidden = 4096,
                                  .heads = 64,
                                  .vocabulary = 154880,
                                  .context = 1 << 20,
                                  .epsilon = 1e-5F,
                                  .draft_layers = 1,
                                  .connection = connection};

// A layer that reuses an earlier indexer's top-k may still have indexer tensors.
void pass_over_indexer(Decoder& decoder) {
  for (const TensorName& name : {kIndexQuery, kIndexWeights, kIndexKey, kIndexGate, kIndexGateBias,
                                 kIndexKeyNorm, kIndexKeyNormBias})
    decoder.weights.pass_over(decoder.id(name));
}

LatentAttention sparse_attention(Decoder& decoder, bool indexed) {
  LatentAttention a = latent_attention(decoder, {.query_latent_width = 1536,
                                                 .plain_width = 256,
                                                 .value_width = 256,
                                                 .rotated_width = 0,
                                                 .rotates = false,
                                                 .epsilon = decoder.epsilon()});
  a.sparse = true;
  if (!indexed) {
    pass_over_indexer(decoder);
    return a;
  }
  const std::uint32_t ratio = decoder.config.count(kGroupTokens, 16);
  Compressor& keys = *a.indexer.emplace(latent_indexer(decoder, a, ratio)).keys;
  pool_by_gates(decoder, kIndexGate, keys);
  keys.gate_biases = decoder.numbers(kIndexGateBias, {ratio, keys.width});
  return a;
}

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults);
  if (config.flag(kSeesOpenGroup) == false)
    config.refuse(kSeesOpenGroup, "a token must see its own group");
  config.in_gguf(kSeesOpenGroup, true);
  const auto listed = channel_delta_layers(
      decoder, {"deepseek_sparse_attention", "indexed_attention", "full_attention"});
  const std::vector<bool> indexed = indexed_layers(decoder);
  const std::vector<bool> dense = dense_layers(decoder, 3);
  for (bool has_indexer = false; !decoder.is_done();) {
    const std::uint32_t layer = decoder.layer();
    const bool recurrent = listed ? (*listed)[layer] : layer % 4 != 3;
    has_indexer = has_indexer || (!recurrent && indexed[layer]);
    if (!recurrent && !has_indexer)
      config.refuse(key::kIndexedLayers, "the first layer with attention needs an indexer");
    Mixer mixer = recurrent ? Mixer(channel_delta_net(decoder, 64, -5))
                            : Mixer(sparse_attention(decoder, indexed[layer]));
    Network network = dense[layer]
                          ? dense_network(decoder, config.count(key::kFeedForwardWidth, 12288))
                          : grouped_network(decoder, {.experts = 288});
    network.description.gating = clamped_gating(decoder);
    decoder.add_layer(std::move(mixer), std::move(network));
  }
  return decoder.finish();
}

}  // namespace

Family family() {
  return {.name = "glm5_next", .gguf_architecture = "glm5-next", .describe = describe};
}

}  // namespace larder::families::known::glm5_next
