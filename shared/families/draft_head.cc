#include "shared/families/draft_head.h"

namespace larder::families {

using enum Role;

std::span<const TensorName> draft_head_names() {
  static constexpr TensorName kNames[] = {
      {kDraftEmbeddingNorm, "model.layers.{L}.enorm.weight", "blk.{L}.nextn.enorm.weight"},
      {kDraftHiddenNorm, "model.layers.{L}.hnorm.weight", "blk.{L}.nextn.hnorm.weight"},
      {kDraftJoin, "model.layers.{L}.eh_proj.weight", "blk.{L}.nextn.eh_proj.weight"},
      {kDraftFinalNorm, "model.layers.{L}.shared_head.norm.weight",
       "blk.{L}.nextn.shared_head_norm.weight"},
      {kDraftEmbedding, "model.layers.{L}.embed_tokens.weight",
       "blk.{L}.nextn.embed_tokens.weight"},
      {kDraftOutput, "model.layers.{L}.shared_head.head.weight",
       "blk.{L}.nextn.shared_head_head.weight"},
  };
  return kNames;
}

MtpHead draft_head(Decoder& decoder) {
  for (const Role copy : {kDraftEmbedding, kDraftOutput})
    decoder.weights.pass_over(decoder.id(copy));
  const std::uint32_t hidden = decoder.hidden();
  return {.embedding_norm = decoder.norm(kDraftEmbeddingNorm, hidden),
          .hidden_norm = decoder.norm(kDraftHiddenNorm, hidden),
          .join = decoder.linear(kDraftJoin, hidden, 2 * hidden),
          .final_norm = decoder.norm(kDraftFinalNorm, hidden)};
}

}  // namespace larder::families
