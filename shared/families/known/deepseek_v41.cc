// DeepSeek V4.1: V4's attention with a rounded KV cache, where a few layers compute the compressed
// KV and the indexer's top-k for the layers after them. A hyper-connection reads with the weights
// that the previous one computed. Some layers look up n-grams in tables that stay on disk (Engram).
#include <algorithm>
#include <limits>

#include "shared/families/block_head.h"
#include "shared/families/compressed_attention.h"
#include "shared/families/draft_head.h"
#include "shared/families/family.h"
#include "shared/families/listed_hashes.h"
#include "shared/families/numpy_random.h"
#include "shared/text/folding.h"
#include "shared/text/readers.h"

namespace larder::families::known::deepseek_v41 {
namespace {

using kernels::Rounding;

constexpr Key kKvSourceLayers{"kv_source_layer_ids", "attention.kv_source_layers"};
constexpr Key kIndexLayers{"index_source_layer_ids", "attention.indexer.source_layers"};
constexpr Key kCandidateLayer{"candidate_source_layer_id",
                              "attention.indexer.candidate_source_layer"};
constexpr Key kCandidateBlocks{"candidate_topk_blocks", "attention.indexer.candidate_top_k_blocks",
                               1 << 16};
constexpr Key kCandidateBlockKeys{"candidate_block_size", "attention.indexer.candidate_block_size",
                                  1 << 16};
constexpr Key kMemoryLayers{"engram_layer_ids", "ple.layers"};
constexpr Key kMemoryRows{"engram_num_embeddings", ""};
constexpr Key kLongestNgram{"engram_max_ngram_size", "ple.ngram_size", 16};
constexpr Key kLeastHeadRows{"engram_vocab_size", "", 1 << 30};
constexpr Key kHeadsPerNgram{"engram_n_heads", "ple.heads_per_ngram", 64};
constexpr Key kMemoryHeadWidth{"engram_head_dim", "embedding_length_per_layer_input", 1024};
constexpr Key kFiller{"engram_pad_token_id", "engram.pad_token_id"};
constexpr Key kFolding{"", "engram.token_map"};
constexpr Key kFoldedTokens{"engram_compressed_vocab_size", "", key::kVocabulary.most};

constexpr TensorName kMemoryTable{".engram.embed.weight"};
constexpr TensorName kMemoryKeyValue{".engram.wkv.weight", ".engram_kv.weight"};
constexpr TensorName kMemoryKeyNorm{".engram.k_weight", ".engram_gate.weight"};
constexpr TensorName kMemoryQueryNorm{".engram.q_weight"};

constexpr Respelling kRespellings[] = {
    {kIndexKey, ".attn.indexer.wk.weight", ".indexer.attn_k.weight"},
    {kIndexKeyNorm, ".attn.indexer.k_norm.weight", ".indexer.k_norm.weight"},
    {kDraftJoin, ".main_proj.weight"},
    {kDraftHiddenNorm, ".main_norm.weight"},
    {kDraftFinalNorm, ".norm.weight"},
};

// The first connection has no predecessor, and reads only the first stream.
Connection delayed_connection(Decoder& decoder, Place place) {
  if (place == Place::kEnd) {
    std::vector<float> weights(stream_count(decoder.config));
    weights.front() = 1;
    decoder.set_streams(std::move(weights));
    return plain_connection(decoder, place);
  }
  Connection connection = hyper_connection(decoder, place);
  std::get<HyperConnection>(connection.streams).reads_late = true;
  return connection;
}

constexpr ClassDefaults kDefaults{.layers = 40,
                                  .hidden = 5120,
                                  .heads = 64,
                                  .vocabulary = 129280,
                                  .context = 1 << 20,
                                  .epsilon = 1e-20F,
                                  .connection = delayed_connection,
                                  .gguf_may_omit_drafts = true,
                                  .block_head = add_block_head};

// Builds each layer's attention, and remembers the slots that later layers share.
class Attentions {
 public:
  explicit Attentions(Decoder& decoder)
      : decoder_(decoder),
        config_(decoder.config),
        ratios_(listed_ratios(decoder)),
        compresses_(listed(kKvSourceLayers)),
        has_indexer_(listed(kIndexLayers)),
        candidate_layer_(config_.keys()
                             .number(config_.spell(kCandidateLayer), -1, key::kLayers.most)
                             .value_or(-1)) {
    config_.in_gguf(kCandidateLayer, static_cast<std::int32_t>(candidate_layer_));
  }

  CompressedAttention next() {
    const std::uint32_t layer = decoder_.layer(), ratio = ratios_[layer];
    CompressedAttention a = window_attention(decoder_, ratio > 0);
    a.rounding = Rounding::kFp8;
    if (ratio == 0) return a;
    if (compresses_[layer]) add_compressor(ratio, a);
    if (ratio != held_ratio_)
      config_.refuse(kKvSourceLayers, "each run of layers with one ratio must start with one");
    if (has_indexer_[layer]) a.indexer = indexer(a);
    a.entries = compressed_kv_;
    a.sparse = true;
    return a;
  }

 private:
  std::vector<bool> listed(const Key& key) const {
    const std::vector<std::uint32_t> layers = config_.keys().indices(config_.spell(key));
    config_.in_gguf(key, std::vector<std::int32_t>(layers.begin(), layers.end()));
    return config_.keys().required(config_.spell(key),
                                   config_.listed_layers(key, decoder_.layer_count()));
  }

  void add_compressor(std::uint32_t ratio, CompressedAttention& a) {
    if (!has_indexer_[decoder_.layer()])
      config_.refuse(kIndexLayers, "a layer with a compressor must have an indexer");
    Compressor& compressor =
        a.compressor.emplace(plain_compressor(decoder_, kCompressorKv, kCompressorNorm, a.width));
    if (ratio > 1) pool_by_gates(decoder_, kCompressorGate, compressor);
    compressor.rounding = Rounding::kNvFp4;
    compressed_kv_ = compressor.slot = decoder_.add(Slot{.value_width = a.width, .ratio = ratio});
    held_ratio_ = ratio;
  }

  Indexer indexer(const CompressedAttention& a) {
    Indexer i = indexer_heads(decoder_, {32, 512}, a.query_latent_width);
    i.rounding = Rounding::kMxFp4;
    if (a.compressor) {
      index_keys_ = add_key_slot(decoder_, i.width, held_ratio_);
      i.keys_from_entries = true;
      i.keys = {.width = i.width,
                .values = decoder_.linear(kIndexKey, i.width, a.width),
                .norm = decoder_.norm(kIndexKeyNorm, i.width),
                .rounding = i.rounding,
                .slot = index_keys_};
    }
    i.slot = index_keys_;
    const double layer = decoder_.layer();
    if (candidate_layer_ < 0 || layer < candidate_layer_) return i;
    const auto source = static_cast<std::size_t>(candidate_layer_);
    if (!has_indexer_[source] || ratios_[source] != held_ratio_)
      config_.refuse(kCandidateLayer,
                     "that layer must have an indexer, and the ratio of the later ones");
    i.candidates = {config_.count(kCandidateBlockKeys, 8), config_.count(kCandidateBlocks, 2048),
                    layer == candidate_layer_};
    return i;
  }

  Decoder& decoder_;
  const Config& config_;
  std::vector<std::uint32_t> ratios_;
  std::vector<bool> compresses_;
  std::vector<bool> has_indexer_;
  double candidate_layer_;
  std::uint32_t held_ratio_ = 0;
  SlotId compressed_kv_ = 0;
  SlotId index_keys_ = 0;
};

std::uint64_t prime_after(std::uint64_t number) {
  while (true) {
    ++number;
    std::uint64_t divisor = 2;
    while (divisor * divisor <= number && number % divisor != 0) ++divisor;
    if (number > 1 && divisor * divisor > number) return number;
  }
}

// A folder holds none of the hash's constants, so they are derived as the vendor's code does.
class Memories {
 public:
  explicit Memories(Decoder& decoder)
      : decoder_(decoder),
        config_(decoder.config),
        layers_(config_.keys().indices(config_.spell(kMemoryLayers))) {
    if (layers_.empty()) return;
    if (config_.is_gguf()) {
      read_folding();
    } else {
      derive_folding();
    }
    folded_.resize(decoder.vocabulary());
    config_.in_gguf(kFolding, std::vector<std::int32_t>(folded_.begin(), folded_.end()));
  }

  std::optional<NgramMemory> next() {
    const std::size_t index = std::ranges::find(layers_, decoder_.layer()) - layers_.begin();
    if (index == layers_.size()) return std::nullopt;
    const std::uint32_t filler = config_.count_from_zero(kFiller).value_or(2);
    if (filler >= folded_.size()) config_.refuse(kFiller, "must be in the vocabulary");
    config_.in_gguf(kFiller, filler);
    NgramMemory memory{.folded_tokens = folded_, .filler = folded_[filler], .skips_spans = true};
    const std::uint32_t longest = config_.count(kLongestNgram, 4);
    if (longest < 2) config_.refuse(kLongestNgram, "must be at least 2");
    const HashShape shape{longest, (longest - 1) * config_.count(kHeadsPerNgram, 8),
                          config_.count(kMemoryHeadWidth, 256)};
    if (config_.is_gguf()) {
      take_listed_hash(decoder_, shape, memory);
    } else {
      derive_hash(rows_.at(index), shape, memory);
    }
    memory.tokens = decoder_.add_floats(longest - 1);
    const std::uint32_t hidden = decoder_.hidden(), key_rows = decoder_.streams() * hidden;
    const StoredMatrix both =
        decoder_.take(kMemoryKeyValue, {key_rows + hidden, shape.heads * shape.columns});
    memory.key = decoder_.linear(kMemoryKeyValue, both.slice_rows(0, key_rows));
    memory.value = decoder_.linear(kMemoryKeyValue, both.slice_rows(key_rows, hidden));
    memory.key_norm = decoder_.stream_norm(kMemoryKeyNorm);
    memory.query_norm = config_.is_gguf()
                            ? Norm{add_ones(decoder_, kMemoryKeyNorm, {decoder_.streams(), hidden}),
                                   decoder_.epsilon(), hidden}
                            : decoder_.stream_norm(kMemoryQueryNorm);
    config_.in_gguf({.id = decoder_.id(kMemoryKeyNorm),
                     .shape = {decoder_.streams(), hidden},
                     .factor = memory.query_norm.weight});
    return memory;
  }

 private:
  void read_folding() {
    folded_ = config_.keys().indices(kFolding.gguf);
    if (folded_.empty() || std::ranges::max(folded_) >= kFoldedTokens.most)
      config_.refuse(kFolding, "must give each token a number below 2^24");
  }

  void derive_folding() {
    rows_ = config_.keys().indices(kMemoryRows.json);
    if (rows_.size() != layers_.size() || !std::ranges::is_sorted(layers_))
      config_.refuse(kMemoryLayers, "must ascend, and match engram_num_embeddings");
    prime_ = config_.count(kLeastHeadRows, 16000000) - 1;
    folded_ = text::fold_tokens(text::read_folder(decoder_.weights.source()));
    classes_ = folded_.empty() ? 0 : std::ranges::max(folded_) + 1;
    if (classes_ != config_.count(kFoldedTokens, 99092))
      config_.refuse(kFoldedTokens, "the tokenizer's tokens fold into " + std::to_string(classes_));
  }

  // Each head takes the next prime for its rows.
  void derive_hash(std::uint64_t table_rows, const HashShape& shape, NgramMemory& memory) {
    NumpyRandom random(10007 * decoder_.layer());
    for (std::uint32_t i = 0; i < shape.longest; ++i)
      memory.multipliers.push_back(
          2 * random.below(std::numeric_limits<std::int64_t>::max() / classes_ / 2) + 1);
    std::uint64_t rows = 0;
    for (std::uint32_t i = 0; i < shape.heads; ++i, rows += prime_)
      memory.heads.push_back({rows, prime_ = prime_after(prime_)});
    if (rows > table_rows)
      config_.refuse(kMemoryRows, "a table needs " + std::to_string(rows) + " rows");
    memory.table = decoder_.add(
        RowTable{{decoder_.take(kMemoryTable, {table_rows, shape.columns})}, shape.heads});
  }

  Decoder& decoder_;
  const Config& config_;
  std::vector<std::uint32_t> layers_;
  std::vector<std::uint32_t> rows_;
  std::vector<std::uint32_t> folded_;
  std::uint32_t classes_ = 0;
  std::uint64_t prime_ = 0;
};

Model describe(const Config& config, Weights& weights) {
  Decoder decoder(config, weights, kDefaults);
  Attentions attentions(decoder);
  Memories memories(decoder);
  while (!decoder.is_done()) {
    std::optional<NgramMemory> memory = memories.next();
    CompressedAttention attention = attentions.next();
    decoder.add_layer(std::move(attention), clamped_network(decoder, true), std::move(memory));
  }
  return decoder.finish();
}

}  // namespace

Family family() {
  return {.name = "deepseek_v41",
          .gguf_architecture = "deepseek41",
          .respellings = kRespellings,
          .inherited_respellings = kDeepSeekV4Respellings,
          .takes_draft_head = true,
          .draft_layer = "mtp.{L}.",
          .describe = describe};
}

}  // namespace larder::families::known::deepseek_v41
