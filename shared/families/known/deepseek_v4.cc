// DeepSeek V4: mixed lanes, and attention to a window and to pooled entries. Entries of a few
// tokens overlap and are indexed; those of many are all seen. The first layers route by token.
#include <algorithm>

#include "shared/families/blocks.h"
#include "shared/families/compressed_attention.h"
#include "shared/families/family.h"

namespace larder::families::known {
namespace {

using enum Role;
using enum Site;

constexpr ClassDefaults kDefaults{.layers = 43,
                                  .hidden = 4096,
                                  .heads = 64,
                                  .vocabulary = 129280,
                                  .context = 1 << 20,
                                  .epsilon = 1e-6F,
                                  .connection = hyper_connection,
                                  .gguf_may_omit_drafts = true};

constexpr std::string_view kWindowOnly = "sliding_attention";
constexpr std::string_view kFine = "compressed_sparse_attention";
constexpr std::string_view kCoarse = "heavily_compressed_attention";
constexpr std::uint32_t kFineRatio = 4;
constexpr Key kKinds{"layer_types", ""};
constexpr Key kHashedList{"mlp_layer_types", ""};
constexpr Key kHashedLayers{"num_hash_layers", "hash_layer_count"};

struct Entries {
  std::uint32_t ratio = 0;
  bool indexed = false;
};

// The releases list ratios, and transformers lists kinds.
std::vector<Entries> read_entries(const Decoder& decoder) {
  const Config& config = decoder.config;
  const std::uint32_t layers = decoder.layer_count();
  std::vector<Entries> entries;
  const auto fine = config.layer_flags(kKinds, layers, kFine, {kCoarse, kWindowOnly});
  if (!fine) {
    for (const std::uint32_t ratio : listed_ratios(decoder))
      entries.push_back({ratio, ratio == kFineRatio});
    return entries;
  }
  const auto coarse = config.layer_flags(kKinds, layers, kCoarse, {kFine, kWindowOnly});
  const Config rates = config.within("compress_rates").value_or(config);
  for (std::uint32_t layer = 0; layer < layers; ++layer) {
    Entries& own = entries.emplace_back();
    if ((*fine)[layer]) own = {rates.count({kFine, "", key::kRatios.most}, kFineRatio), true};
    if ((*coarse)[layer]) own.ratio = rates.count({kCoarse, "", key::kRatios.most}, 128);
  }
  return entries;
}

Compressor pooled_keys(Decoder& decoder, Site site, std::uint32_t width, Entries entries) {
  Compressor compressor = plain_compressor(decoder, site, width, entries.indexed);
  pool_by_gates(decoder, site, compressor);
  compressor.gate_biases =
      decoder.numbers({kPoolGateBiases, site}, {entries.ratio, compressor.projected_width()});
  compressor.slot = decoder.add(Slot{.value_width = width, .ratio = entries.ratio});
  return compressor;
}

CompressedAttention attention(Decoder& decoder, Entries entries) {
  CompressedAttention a = window_attention(decoder, entries.ratio > 0);
  a.normalises_queries = true;
  if (entries.ratio == 0) return a;
  a.entries = a.compressor.emplace(pooled_keys(decoder, kEntries, a.width, entries)).slot;
  if (!entries.indexed) return a;
  a.sparse = true;
  Indexer& indexer = a.indexer.emplace(indexer_heads(decoder, {64, 512}, a.query_latent_width));
  indexer.slot = indexer.keys.emplace(pooled_keys(decoder, kIndex, indexer.width, entries)).slot;
  return a;
}

Network hashed_network(Decoder& decoder) {
  Network network = limited_network(decoder, false);
  const std::size_t top_k = network.experts.top_k;
  const TensorId id = decoder.id(kPicksByToken);
  const auto listed = decoder.weights.read_integers(id, decoder.vocabulary() * top_k, 0,
                                                    network.experts.experts.size() - 1);
  std::vector<std::uint16_t>& table = network.description.router->by_token;
  table.assign(listed.begin(), listed.end());
  for (std::size_t first = 0; first < table.size(); first += top_k) {
    const auto own = std::span(table).subspan(first, top_k);
    std::ranges::sort(own);
    if (std::ranges::adjacent_find(own) != own.end())
      decoder.weights.refuse_tensor(
          id, "sends token " + std::to_string(first / top_k) + " to one expert twice");
  }
  return network;
}

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults);
  const std::vector<Entries> entries = read_entries(decoder);
  const auto listed = config.layer_flags(kHashedList, decoder.layer_count(), "hash_moe", {"moe"});
  const std::uint32_t leading = config.count_from_zero(kHashedLayers).value_or(3);
  while (!decoder.is_done()) {
    const std::uint32_t layer = decoder.layer();
    CompressedAttention mixer = attention(decoder, entries[layer]);
    const bool hashed = listed ? (*listed)[layer] : layer < leading;
    decoder.add_layer(std::move(mixer),
                      hashed ? hashed_network(decoder) : limited_network(decoder, true));
  }
  return decoder.finish();
}

}  // namespace

Family deepseek_v4() {
  return {.name = "deepseek_v4",
          .gguf_architecture = "deepseek4",
          .converts = false,
          .inherited_names = pooled_tensor_names(),
          .describe = describe};
}

}  // namespace larder::families::known
