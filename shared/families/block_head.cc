#include "shared/families/block_head.h"

#include <algorithm>

#include "kernels/attention.h"
#include "shared/families/compressed_attention.h"
#include "shared/families/draft_head.h"

namespace larder::families {
namespace {

// A ring has room for one more page of a step's own keys.
constexpr Key kBlockRows{"dspark_block_size", "", kernels::kPageKeys};
constexpr Key kFiller{"dspark_noise_token_id", ""};
constexpr Key kTappedLayers{"dspark_target_layer_ids", ""};
constexpr Key kPairRank{"dspark_markov_rank", "", 1 << 16};
constexpr MoeKeys kMoeKeys{{"dspark_n_routed_experts", "", key::kExperts.most},
                           {"dspark_num_experts_per_tok", ""}};

constexpr TensorName kDraftPairDown{".markov_head.embed.weight"};
constexpr TensorName kDraftPairUp{".markov_head.head.weight"};
constexpr TensorName kDraftConfidence{".confidence_head.proj.weight"};

BlockHead read_settings(const Decoder& decoder) {
  const Config& config = decoder.config;
  BlockHead head{.tapped_layers = config.keys().indices(kTappedLayers.json),
                 .rows = config.count(kBlockRows, 5),
                 .filler = config.count_from_zero(kFiller).value_or(0)};
  const std::vector<std::uint32_t>& layers = head.tapped_layers;
  if (layers.empty() || layers.back() >= decoder.layer_count() ||
      std::ranges::adjacent_find(layers, std::greater_equal()) != layers.end())
    config.refuse(kTappedLayers, "must list some of the model's layers, ascending");
  if (head.filler >= decoder.vocabulary()) config.refuse(kFiller, "must be in the vocabulary");
  return head;
}

void take_outputs(Decoder& decoder, BlockHead& head) {
  const std::uint32_t rank = decoder.config.count(kPairRank, 256);
  head.final_norm = decoder.norm(kDraftFinalNorm, decoder.hidden());
  head.pair_down =
      decoder.linear(kDraftPairDown, decoder.vocabulary(), rank, DenseUse::kChoice).weight;
  head.pair_up = decoder.linear(kDraftPairUp, decoder.vocabulary(), rank);
  decoder.weights.pass_over(decoder.id(kDraftConfidence));
}

}  // namespace

BlockHead add_block_head(Decoder& decoder) {
  BlockHead head = read_settings(decoder);
  head.join =
      decoder.linear(kDraftJoin, decoder.hidden(), head.tapped_layers.size() * decoder.hidden());
  head.join_norm = decoder.norm(kDraftHiddenNorm, decoder.hidden());
  const MoeKeys keys = decoder.config.count(kMoeKeys.experts) ? kMoeKeys : MoeKeys{};
  for (std::uint32_t left = std::max(1U, decoder.draft_layers()); left > 0; --left) {
    if (left == 1) take_outputs(decoder, head);
    CompressedAttention attention = window_attention(decoder, false);
    attention.block_rows = head.rows;
    attention.rounding = kernels::Rounding::kFp8;
    ++decoder.slot(attention.window).window;  // a whole window lies before the block's first key
    decoder.add_layer(std::move(attention), clamped_network(decoder, true, keys));
  }
  return head;
}

}  // namespace larder::families
