// What Kimi Linear and Kimi K3 have in common.
#pragma once

#include <vector>

#include "shared/families/blocks.h"

namespace larder::families {

inline constexpr Respelling kKimiRespellings[] = {
    {kRouter, ".block_sparse_moe.gate.weight"},
    {kSelectionBias, ".block_sparse_moe.gate.e_score_correction_bias"},
    {kSharedGate, ".block_sparse_moe.shared_experts.gate_proj.weight"},
    {kSharedUp, ".block_sparse_moe.shared_experts.up_proj.weight"},
    {kSharedDown, ".block_sparse_moe.shared_experts.down_proj.weight"},
    {kExpertGate, ".block_sparse_moe.experts.{E}.w1.weight"},
    {kExpertUp, ".block_sparse_moe.experts.{E}.w3.weight"},
    {kExpertDown, ".block_sparse_moe.experts.{E}.w2.weight"},
};

// Which layers are KDA. The others are MLA without RoPE.
std::vector<bool> kimi_recurrent_layers(const Decoder& decoder);

inline constexpr LatentDefaults kKimiLatent{
    .plain_width = 128, .value_width = 128, .rotates = false};

}  // namespace larder::families
