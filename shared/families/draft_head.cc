#include "shared/families/draft_head.h"

namespace larder::families {

MtpHead draft_head(Decoder& decoder) {
  for (const TensorName& copy : {kDraftEmbedding, kDraftOutput})
    decoder.weights.pass_over(decoder.id(copy));
  const std::uint32_t hidden = decoder.hidden();
  return {.embedding_norm = decoder.norm(kDraftEmbeddingNorm, hidden),
          .hidden_norm = decoder.norm(kDraftHiddenNorm, hidden),
          .join = decoder.linear(kDraftJoin, hidden, 2 * hidden),
          .final_norm = decoder.norm(kDraftFinalNorm, hidden)};
}

}  // namespace larder::families
