// Dense Qwen3: Llama with a norm on each head's query and key. Qwen3-Embedding and
// Qwen3-Reranker are the same decoder, and pool its last token.
#include <algorithm>
#include <cctype>
#include <cstdint>
#include <string_view>

#include "shared/base/spelling.h"
#include "shared/families/blocks.h"
#include "shared/families/family.h"

namespace larder::families::known::qwen3 {
namespace {

constexpr ClassDefaults kDefaults{.layers = 32,
                                  .hidden = 4096,
                                  .heads = 32,
                                  .kv_heads = 32,
                                  .head_width = 128,
                                  .vocabulary = 151936,
                                  .context = 32768,
                                  .epsilon = 1e-6F};

constexpr Key kUsesWindow{"use_sliding_window", ""};
constexpr Key kFullLayers{"max_window_layers", ""};  // the layers after these have the window

constexpr TensorName kScore{"score.weight", "cls.output.weight"};
constexpr Purpose::Verdict kYesAndNo{9693, 2152};  // in Qwen's vocabulary

// No release has a window. As in transformers, config.json's `sliding_window` alone turns none on.
void refuse_windows(const Config& config, std::uint32_t layers) {
  constexpr std::string_view kWhy = "sliding windows are not supported for Qwen3";
  if (config.is_gguf()) {
    if (config.count(key::kWindow)) config.refuse(key::kWindow, kWhy);
  } else if (const auto windowed = config.layer_flags(key::kWindowedLayers, layers,
                                                      "sliding_attention", {"full_attention"})) {
    if (std::ranges::count(*windowed, true) > 0) config.refuse(key::kWindowedLayers, kWhy);
  } else if (config.flag(kUsesWindow).value_or(false) &&
             !config.keys().is_null(key::kWindow.json) &&
             config.count_from_zero(kFullLayers).value_or(28) < layers) {
    config.refuse(kUsesWindow, kWhy);
  }
}

// Their first releases, and many a GGUF of them, differ from a chat model in nothing but the name.
Task task_by_name(const checkpoint::Checkpoint& checkpoint) {
  const checkpoint::Keys keys(*checkpoint.metadata, metadata_path(checkpoint));
  std::string names = base::lower_case(checkpoint.name + keys.text("general.name").value_or(""));
  std::erase_if(names, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  if (names.find("qwen3reranker") != std::string::npos) return Task::kReranking;
  return names.find("qwen3embedding") != std::string::npos ? Task::kEmbedding : Task::kGeneration;
}

Purpose purpose(const checkpoint::Checkpoint& checkpoint) {
  Purpose purpose = declared_purpose(checkpoint);
  if (purpose.task == Task::kGeneration) {
    purpose.task = task_by_name(checkpoint);
    purpose.normalises = true;
  }
  if (purpose.task != Task::kReranking) return purpose;
  const bool is_gguf = checkpoint.format == checkpoint::Format::kGguf;
  if (!purpose.verdict && !checkpoint.tensors.contains(is_gguf ? kScore.gguf : kScore.safetensors))
    purpose.verdict = kYesAndNo;
  purpose.squashes |= is_gguf || purpose.verdict;
  purpose.is_judge = true;
  return purpose;
}

// llama.cpp's converter keeps the output matrix's rows for yes and no.
void add_classifier(Decoder& decoder, Pooler& pooler) {
  if (!decoder.config.is_gguf() || rows_of(decoder, kScore) != 2) {
    pooler.score = score_row(decoder, kScore);
    return;
  }
  const StoredMatrix both = decoder.take(kScore, {2, decoder.hidden()});
  pooler.score = decoder.linear(kScore, both.slice_rows(0, 1), DenseUse::kChoice);
  pooler.counter_score = decoder.linear(kScore, both.slice_rows(1, 1), DenseUse::kChoice);
}

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults, purpose(weights.source()));
  if (decoder.task() == Task::kReranking && !decoder.pooler().score)
    add_classifier(decoder, decoder.pooler());
  refuse_windows(config, decoder.layer_count());
  const std::uint32_t width = config.count(key::kFeedForwardWidth, 22016);
  while (!decoder.is_done()) {
    Attention attention = grouped_query_attention(decoder);
    add_head_norms(decoder, attention);
    decoder.add_layer(attention, dense_network(decoder, width));
  }
  return decoder.finish();
}

}  // namespace

Family family() {
  return {.name = "qwen3", .gguf_architecture = "qwen3", .describe = describe, .purpose = purpose};
}

}  // namespace larder::families::known::qwen3
