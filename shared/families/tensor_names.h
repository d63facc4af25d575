// What each tensor is called in each file format. The tables are plain data, and can be read from
// role to name or from name to role.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace larder::families {

enum class Role {
  kEmbedding,
  kFinalNorm,
  kHead,
  kHeadBias,
  kEmbeddingNorm,
  kRopeDivisors,  // one for each frequency
  kAttentionNorm,
  kQuery,
  kKey,
  kValue,
  kOutput,
  kQueryBias,
  kKeyBias,
  kValueBias,
  kOutputBias,
  kQueryNorm,
  kKeyNorm,
  kSinks,
  kAttentionGate,
  kRelativeMixture,
  kRelativeCurves,
  kOutputGroups,

  kQueryDown,
  kQueryLatentNorm,
  kQueryUp,
  kLatent,
  kLatentNorm,
  kLatentUp,      // for each head, its key rows and then its value rows
  kLatentKeys,    // [head, latent, channel]
  kLatentValues,  // [head, channel, latent]
  kIndexQuery,
  kIndexQueryNorm,
  kIndexWeights,
  kPoolValues,
  kPoolGates,
  kPoolGateBiases,
  kPoolNorm,
  kPoolNormBias,

  kDeltaInputs,  // queries, keys and values
  kDeltaGate,
  kDeltaGateDown,
  kDeltaStrength,
  kDeltaDecay,
  kDeltaDecayDown,
  kDecayBias,
  kDecayRate,
  kConvolution,
  kDeltaNorm,
  kDeltaOutput,

  kLaneMixer,
  kLaneBiases,
  kLaneScales,
  kLaneNorm,
  kLaneGateDown,
  kLaneGateUp,
  kLaneWriteGates,
  kDepthNorm,
  kDepthQuery,

  kMemoryTable,
  kMemoryMultipliers,
  kMemoryHeadRows,
  kMemoryHeadStarts,
  kMemoryKey,
  kMemoryValue,
  kMemoryKeyValue,  // the key's rows, and then the value's
  kMemoryKeyNorm,
  kMemoryQueryNorm,
  kMemoryConvolutionNorm,

  kFeedForwardNorm,
  kDenseGate,
  kDenseUp,
  kDenseDown,
  kDenseGateUp,
  kDenseScale,
  kRouter,
  kRouterBias,
  kRouterScale,
  kSelectionBias,
  kVisionSelectionBias,
  kPicksByToken,
  kSpaceIn,
  kSpaceOut,
  kSpaceNorm,
  kSharedGate,
  kSharedUp,
  kSharedDown,
  kSharedGateUp,
  kSharedWeight,
  kExpertGate,
  kExpertUp,
  kExpertDown,
  kStackedGate,
  kStackedUp,
  kStackedDown,    // [expert, row, column]
  kStackedGateUp,  // each expert's gate rows, then its up rows
  kGateBiases,     // [expert, row]
  kUpBiases,
  kDownBiases,
  kGateUpBiases,

  kDraftEmbeddingNorm,
  kDraftHiddenNorm,
  kDraftJoin,
  kDraftFinalNorm,
  kDraftPairDown,
  kDraftPairUp,
  kDraftConfidence,
  kDraftEmbedding,  // this and the next are copies of the model's own
  kDraftOutput,
};

// Tells apart the tensors of one role, where a layer has several.
enum class Site {
  kOnly,
  kMixer,
  kFeedForward,
  kEnd,  // after the last layer
  kMemory,
  kQueries,
  kKeys,
  kValues,
  kEntries,
  kIndex,
};

// A tensor of the layer at hand.
struct Part {
  // NOLINTNEXTLINE(google-explicit-constructor): most roles have one site
  constexpr Part(Role which, Site where = Site::kOnly) : role(which), site(where) {}

  Role role;
  Site site;
};

struct TensorId {
  bool operator==(const TensorId&) const = default;

  Role role{};
  std::uint32_t layer = 0;
  std::uint32_t expert = 0;  // or a table's shard
  Site site = Site::kOnly;
};

// {L} stands for the layer's number and {E} for the expert's. An empty name is one that the format
// lacks. Where a role has several rows, the first is the spelling of the released checkpoints.
struct TensorName {
  Part part;
  std::string_view safetensors;
  std::string_view gguf;
};

// The names that most families share. A family's own rows go before these.
std::span<const TensorName> common_tensor_names();

}  // namespace larder::families
