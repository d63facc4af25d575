#include "services/cli/benchmark/blueprints.h"

#include <fmt/format.h>

#include <cmath>

namespace larder::cli {
namespace {

using kernels::WeightType;
using Shape = std::vector<std::uint64_t>;

// Embeddings are large and each mixer's output is small, which keeps routing tied to the token.
constexpr float kQuiet = 0.25F;

class Drawing {
 public:
  Drawing(std::string_view architecture, std::uint32_t layers, std::uint32_t width, WeightType type)
      : hidden(width), architecture_(architecture), layers_(layers), type_(type) {
    blueprint.header.add("general.architecture", architecture);
    counts({{"block_count", layers}, {"context_length", 1U << 20}, {"embedding_length", hidden}});
    set("rope.freq_base", 1e6F);
    set("attention.layer_norm_rms_epsilon", 1e-6F);
    add({"token_embd.weight", {kSyntheticVocabulary, hidden}, 0, 1, type});
    norm("output_norm", hidden);
    matrix("output", {kSyntheticVocabulary, hidden});
  }

  std::string key(std::string_view name) const { return fmt::format("{}.{}", architecture_, name); }
  void set(std::string_view name, const auto& value) { blueprint.header.add(key(name), value); }
  void counts(std::initializer_list<std::pair<const char*, std::uint32_t>> list) {
    for (const auto& [name, count] : list) set(name, count);
  }

  // From then on, tensors are that layer's.
  bool next_layer() { return ++layer < static_cast<int>(layers_); }

  void norm(const std::string& name, std::uint64_t width) { add({name + ".weight", {width}, 1}); }
  void numbers(const std::string& name, Shape shape, float mean = 0) {
    add({name, std::move(shape), mean, 0.01F});
  }
  void matrix(const std::string& name, const Shape& shape, float gain = 1) {
    typed(name, shape, shape.back() % 256 == 0 ? type_ : WeightType::kQ8_0, gain);
  }
  void typed(const std::string& name, const Shape& shape, WeightType type = WeightType::kF32,
             float gain = 1) {
    add({name + ".weight", shape, 0, gain / std::sqrt(static_cast<float>(shape.back())), type});
  }

  // Where `experts` is zero, the shared one.
  void network(std::uint64_t experts, std::uint64_t width, WeightType type) {
    const auto part = [&](const char* name, Shape shape) {
      if (experts > 0) shape.insert(shape.begin(), experts);
      typed(fmt::format("ffn_{}_{}", name, experts > 0 ? "exps" : "shexp"), shape, type);
    };
    if (experts > 0) typed("ffn_gate_inp", {experts, hidden});
    part("gate", {width, hidden});
    part("up", {width, hidden});
    part("down", {hidden, width});
  }

  void attention(std::uint64_t queries, std::uint64_t keys, std::uint64_t outputs) {
    matrix("attn_q", {queries, hidden});
    matrix("attn_k", {keys, hidden});
    matrix("attn_v", {keys, hidden});
    matrix("attn_output", {hidden, outputs}, kQuiet);
  }

  Blueprint blueprint;
  std::uint32_t hidden;
  int layer = -1;

 private:
  void add(Blueprint::Tensor tensor) {
    if (layer >= 0) tensor.name = fmt::format("blk.{}.{}", layer, tensor.name);
    blueprint.tensors.push_back(std::move(tensor));
  }

  std::string_view architecture_;
  std::uint32_t layers_;
  WeightType type_;
};

void set_heads(Drawing& d, std::uint32_t heads, std::uint32_t kv_heads, std::uint32_t key_width,
               std::uint32_t value_width) {
  d.counts({{"attention.head_count", heads},
            {"attention.head_count_kv", kv_heads},
            {"attention.key_length", key_width},
            {"attention.value_length", value_width}});
}

void set_experts(Drawing& d, std::uint32_t experts, std::uint32_t top_k, std::uint32_t width) {
  d.counts({{"expert_count", experts},
            {"expert_used_count", top_k},
            {"expert_feed_forward_length", width},
            {"feed_forward_length", width * top_k}});
}

void set_indexer(Drawing& d, std::uint32_t heads, std::uint32_t chosen) {
  d.counts({{"attention.indexer.head_count", heads},
            {"attention.indexer.key_length", 128},
            {"attention.indexer.top_k", chosen}});
}

void set_biased_routing(Drawing& d, std::uint32_t scoring, float scale) {
  d.counts({{"expert_gating_func", scoring}, {"expert_shared_count", 1}});
  d.set("expert_weights_scale", scale);
  d.blueprint.header.add_flag(d.key("expert_weights_norm"), true);
}

// Qwen3-30B-A3B.
Blueprint qwen3(std::uint32_t layers) {
  Drawing d("qwen3moe", layers, 2048, WeightType::kQ4_K);
  set_heads(d, 32, 4, 128, 128);
  set_experts(d, 128, 8, 768);
  while (d.next_layer()) {
    for (const char* name : {"attn_norm", "ffn_norm"}) d.norm(name, d.hidden);
    for (const char* name : {"attn_q_norm", "attn_k_norm"}) d.norm(name, 128);
    d.attention(4096, 512, 4096);
    d.network(128, 768, WeightType::kQ4_K);
  }
  return d.blueprint;
}

// Qwen3.6-35B-A3B.
Blueprint qwen3_6(std::uint32_t layers) {
  Drawing d("qwen35moe", layers, 2048, WeightType::kQ4_K);
  set_heads(d, 16, 2, 256, 256);
  set_experts(d, 256, 8, 512);
  d.counts({{"full_attention_interval", 4},
            {"rope.dimension_count", 64},
            {"expert_shared_feed_forward_length", 512},
            {"ssm.inner_size", 4096},
            {"ssm.conv_kernel", 4},
            {"ssm.state_size", 128},
            {"ssm.group_count", 16},
            {"ssm.time_step_rank", 32}});
  d.set("rope.dimension_sections", std::vector{11, 11, 10, 0});
  while (d.next_layer()) {
    for (const char* name : {"attn_norm", "post_attention_norm"}) d.norm(name, d.hidden);
    if (d.layer % 4 == 3) {
      for (const char* name : {"attn_q_norm", "attn_k_norm"}) d.norm(name, 256);
      d.attention(8192, 512, 4096);
    } else {
      d.matrix("attn_qkv", {8192, d.hidden});
      d.matrix("attn_gate", {4096, d.hidden});
      for (const char* name : {"ssm_alpha", "ssm_beta"}) d.matrix(name, {32, d.hidden});
      d.typed("ssm_conv1d", {8192, 4});
      d.numbers("ssm_dt.bias", {32});
      d.numbers("ssm_a", {32}, -0.1F);
      d.norm("ssm_norm", 128);
      d.matrix("ssm_out", {d.hidden, 4096}, kQuiet);
    }
    d.network(256, 512, WeightType::kQ4_K);
    d.network(0, 512, WeightType::kQ4_K);
    d.numbers("ffn_gate_inp_shexp.weight", {d.hidden});
  }
  return d.blueprint;
}

// With 64 of its 256 experts, and none of its dense layers.
Blueprint glm_5_2(std::uint32_t layers) {
  Drawing d("glm-dsa", layers, 6144, WeightType::kQ4_K);
  set_heads(d, 64, 1, 576, 512);
  set_experts(d, 64, 8, 2048);
  set_indexer(d, 32, 2048);
  set_biased_routing(d, 2, 2.5F);
  d.counts({{"attention.key_length_mla", 256},
            {"attention.value_length_mla", 256},
            {"rope.dimension_count", 64},
            {"attention.q_lora_rank", 2048},
            {"attention.kv_lora_rank", 512},
            {"leading_dense_block_count", 0},
            {"expert_group_count", 1},
            {"expert_group_used_count", 1},
            {"vocab_size", kSyntheticVocabulary}});
  std::vector<bool> indexed;
  while (d.next_layer()) {
    for (const char* name : {"attn_norm", "ffn_norm"}) d.norm(name, d.hidden);
    d.matrix("attn_q_a", {2048, d.hidden});
    d.norm("attn_q_a_norm", 2048);
    d.matrix("attn_q_b", {16384, 2048});
    d.matrix("attn_kv_a_mqa", {576, d.hidden});
    d.norm("attn_kv_a_norm", 512);
    d.matrix("attn_k_b", {64, 512, 192});
    d.matrix("attn_v_b", {64, 256, 512});
    d.matrix("attn_output", {d.hidden, 16384}, kQuiet);
    indexed.push_back(d.layer % 4 == 0);
    if (indexed.back()) {
      d.matrix("indexer.attn_q_b", {4096, 2048});
      d.matrix("indexer.attn_k", {128, d.hidden});
      d.norm("indexer.k_norm", 128);
      d.numbers("indexer.k_norm.bias", {128});
      d.typed("indexer.proj", {32, d.hidden});
    }
    d.numbers("exp_probs_b.bias", {64});
    d.network(64, 2048, WeightType::kQ4_K);
    d.network(0, 2048, WeightType::kQ4_K);
  }
  d.blueprint.header.add_flags(d.key("attention.indexer.types"), indexed);
  return d.blueprint;
}

// gpt-oss-120b, with 64 of its 128 experts.
Blueprint gpt_oss(std::uint32_t layers) {
  Drawing d("gpt-oss", layers, 2880, WeightType::kQ8_0);
  set_heads(d, 64, 8, 64, 64);
  set_experts(d, 64, 4, 2880);
  d.counts({{"attention.sliding_window", 128}});
  while (d.next_layer()) {
    for (const char* name : {"attn_norm", "post_attention_norm"}) d.norm(name, d.hidden);
    d.attention(4096, 512, 4096);
    d.numbers("attn_q.bias", {4096});
    for (const char* name : {"attn_k.bias", "attn_v.bias"}) d.numbers(name, {512});
    d.numbers("attn_output.bias", {d.hidden});
    for (const char* name : {"attn_sinks.weight", "ffn_gate_inp.bias"}) d.numbers(name, {64});
    d.network(64, 2880, WeightType::kMXFP4);
    for (const char* part : {"gate", "up", "down"})
      d.numbers(fmt::format("ffn_{}_exps.bias", part), {64, 2880});
  }
  return d.blueprint;
}

void add_lane_mixer(Drawing& d, const std::string& name, std::uint64_t rows, std::uint64_t scales) {
  d.typed(name + "_fn", {rows, 4ULL * d.hidden});
  d.numbers(name + "_base.weight", {rows});
  d.numbers(name + "_scale.weight", {scales}, 1);
}

// Groups of four overlap, and so are projected twice as wide.
void add_pooler(Drawing& d, const std::string& name, std::uint64_t ratio, std::uint64_t width) {
  const std::uint64_t projected = ratio == 4 ? 2 * width : width;
  for (const char* part : {"_kv", "_gate"}) d.matrix(name + part, {projected, d.hidden});
  d.numbers(name + "_ape.weight", {ratio, projected});
  d.norm(name + "_norm", width);
}

// V4-Flash's later layers, with 64 of its 256 experts.
Blueprint deepseek_v4(std::uint32_t layers) {
  Drawing d("deepseek4", layers, 4096, WeightType::kQ8_0);
  set_heads(d, 64, 1, 512, 512);
  set_experts(d, 64, 6, 2048);
  set_indexer(d, 64, 512);
  set_biased_routing(d, 4, 1.5F);
  d.counts({{"hyper_connection.count", 4},
            {"hyper_connection.sinkhorn_iterations", 20},
            {"hash_layer_count", 0},
            {"rope.dimension_count", 64},
            {"attention.q_lora_rank", 1024},
            {"attention.sliding_window", 128},
            {"attention.output_group_count", 8},
            {"attention.output_lora_rank", 1024}});
  d.set("hyper_connection.epsilon", 1e-6F);
  d.set("attention.compress_rope_freq_base", 160000.0F);
  for (const char* name : {"swiglu_clamp_exp", "swiglu_clamp_shexp"})
    d.set(name, std::vector<float>(layers, 10));
  add_lane_mixer(d, "output_hc", 4, 1);
  std::vector<int> ratios;
  while (d.next_layer()) {
    for (const char* name : {"attn_norm", "ffn_norm"}) d.norm(name, d.hidden);
    for (const char* name : {"hc_attn", "hc_ffn"}) add_lane_mixer(d, name, 24, 3);
    d.matrix("attn_q_a", {1024, d.hidden});
    d.norm("attn_q_a_norm", 1024);
    d.matrix("attn_q_b", {32768, 1024});
    d.matrix("attn_kv", {512, d.hidden});
    d.norm("attn_kv_a_norm", 512);
    d.matrix("attn_output_a", {8192, 4096});
    d.matrix("attn_output_b", {d.hidden, 8192}, kQuiet);
    add_pooler(d, "attn_compressor", ratios.emplace_back(d.layer % 2 == 0 ? 4 : 128), 512);
    if (ratios.back() == 4) {
      d.matrix("indexer.attn_q_b", {8192, 1024});
      d.typed("indexer.proj", {64, d.hidden});
      add_pooler(d, "indexer_compressor", 4, 128);
    }
    for (const char* name : {"attn_sinks.weight", "exp_probs_b.bias"}) d.numbers(name, {64});
    d.network(64, 2048, WeightType::kMXFP4);
    d.network(0, 2048, WeightType::kQ8_0);
  }
  d.set("attention.compress_ratios", ratios);
  return d.blueprint;
}

}  // namespace

Blueprint draw_blueprint(std::size_t model, std::uint32_t layers) {
  constexpr std::array kDrawers{qwen3, qwen3_6, glm_5_2, gpt_oss, deepseek_v4};
  static_assert(kDrawers.size() == kSyntheticModels.size());
  return kDrawers.at(model)(layers);
}

}  // namespace larder::cli
