// DeepSeek V4.1: V4's attention, with entries and choices that a few layers make for those after
// them, and caches that are rounded. A junction reads by the weights of the one before, and some
// layers look up n-grams in tables that stay on disk.
#include <algorithm>
#include <limits>

#include "shared/families/block_head.h"
#include "shared/families/compressed_attention.h"
#include "shared/families/family.h"
#include "shared/families/listed_hashes.h"
#include "shared/families/numpy_random.h"
#include "shared/text/folding.h"
#include "shared/text/readers.h"

namespace larder::families::known {
namespace {

using enum Role;
using enum Site;
using kernels::Rounding;

constexpr Key kEntryLayers{"kv_source_layer_ids", "attention.kv_source_layers"};
constexpr Key kIndexLayers{"index_source_layer_ids", "attention.indexer.source_layers"};
constexpr Key kShortlistLayer{"candidate_source_layer_id",
                              "attention.indexer.candidate_source_layer"};
constexpr Key kShortlistBlocks{"candidate_topk_blocks", "attention.indexer.candidate_top_k_blocks",
                               1 << 16};
constexpr Key kShortlistBlockKeys{"candidate_block_size", "attention.indexer.candidate_block_size",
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

constexpr TensorName kNames[] = {
    {{kPoolValues, kIndex},
     "model.layers.{L}.attn.indexer.wk.weight",
     "blk.{L}.indexer.attn_k.weight"},
    {{kPoolNorm, kIndex}, "model.layers.{L}.attn.indexer.k_norm.weight", ""},
    {kMemoryTable, "model.layers.{L}.engram.embed.weight", ""},
    {kMemoryKeyValue, "model.layers.{L}.engram.wkv.weight", "blk.{L}.engram_kv.weight"},
    {kMemoryKeyNorm, "model.layers.{L}.engram.k_weight", "blk.{L}.engram_gate.weight"},
    {kMemoryQueryNorm, "model.layers.{L}.engram.q_weight", ""},
    {kDraftJoin, "model.layers.{L}.main_proj.weight", ""},
    {kDraftHiddenNorm, "model.layers.{L}.main_norm.weight", ""},
    {kDraftFinalNorm, "model.layers.{L}.norm.weight", ""},
    {kDraftPairDown, "model.layers.{L}.markov_head.embed.weight", ""},
    {kDraftPairUp, "model.layers.{L}.markov_head.head.weight", ""},
    {kDraftConfidence, "model.layers.{L}.confidence_head.proj.weight", ""},
};

// The first reads the first lane alone.
Connection late_connection(Decoder& decoder, Site site) {
  if (site == kEnd) {
    std::vector<float> weights(stream_count(decoder.config));
    weights.front() = 1;
    decoder.set_streams(std::move(weights));
    return plain_connection(decoder, site);
  }
  Connection connection = hyper_connection(decoder, site);
  std::get<HyperConnection>(connection.streams).reads_late = true;
  return connection;
}

constexpr ClassDefaults kDefaults{.layers = 40,
                                  .hidden = 5120,
                                  .heads = 64,
                                  .vocabulary = 129280,
                                  .context = 1 << 20,
                                  .epsilon = 1e-20F,
                                  .connection = late_connection,
                                  .gguf_may_omit_drafts = true,
                                  .block_head = add_block_head};

// Hands what one layer makes to those after it.
class Attentions {
 public:
  explicit Attentions(Decoder& decoder)
      : decoder_(decoder),
        config_(decoder.config),
        ratios_(listed_ratios(decoder)),
        makes_entries_(listed(kEntryLayers)),
        chooses_(listed(kIndexLayers)),
        shortlist_layer_(config_.keys()
                             .number(config_.spell(kShortlistLayer), -1, key::kLayers.most)
                             .value_or(-1)) {}

  CompressedAttention next() {
    const std::uint32_t layer = decoder_.layer(), ratio = ratios_[layer];
    CompressedAttention a = window_attention(decoder_, ratio > 0);
    a.rounding = Rounding::kFp8;
    if (ratio == 0) return a;
    if (makes_entries_[layer]) make_entries(ratio, a);
    if (ratio != held_ratio_)
      config_.refuse(kEntryLayers, "each run of layers with one ratio must start with one");
    if (chooses_[layer]) a.indexer = indexer(a);
    a.entries = entries_;
    a.sparse = true;
    return a;
  }

 private:
  std::vector<bool> listed(const Key& key) const {
    return config_.keys().required(config_.spell(key),
                                   config_.listed_layers(key, decoder_.layer_count()));
  }

  void make_entries(std::uint32_t ratio, CompressedAttention& a) {
    if (!chooses_[decoder_.layer()])
      config_.refuse(kIndexLayers, "a layer that makes entries must index them");
    Compressor& compressor = a.compressor.emplace(plain_compressor(decoder_, kEntries, a.width));
    if (ratio > 1) pool_by_gates(decoder_, kEntries, compressor);
    compressor.rounding = Rounding::kNvFp4;
    entries_ = compressor.slot = decoder_.add(Slot{.value_width = a.width, .ratio = ratio});
    held_ratio_ = ratio;
  }

  Indexer indexer(const CompressedAttention& a) {
    Indexer i = indexer_heads(decoder_, {32, 512}, a.query_latent_width);
    i.rounding = Rounding::kMxFp4;
    if (a.compressor) {
      index_keys_ = add_key_slot(decoder_, i.width, held_ratio_);
      i.keys_from_entries = true;
      i.keys = {.width = i.width,
                .values = decoder_.linear({kPoolValues, kIndex}, i.width, a.width),
                .norm = decoder_.norm({kPoolNorm, kIndex}, i.width),
                .rounding = i.rounding,
                .slot = index_keys_};
    }
    i.slot = index_keys_;
    const double layer = decoder_.layer();
    if (shortlist_layer_ < 0 || layer < shortlist_layer_) return i;
    const auto source = static_cast<std::size_t>(shortlist_layer_);
    if (!chooses_[source] || ratios_[source] != held_ratio_)
      config_.refuse(kShortlistLayer,
                     "that layer must have an indexer, and the ratio of the later ones");
    i.candidates = {config_.count(kShortlistBlockKeys, 8), config_.count(kShortlistBlocks, 2048),
                    layer == shortlist_layer_};
    return i;
  }

  Decoder& decoder_;
  const Config& config_;
  std::vector<std::uint32_t> ratios_;
  std::vector<bool> makes_entries_;
  std::vector<bool> chooses_;
  double shortlist_layer_;
  std::uint32_t held_ratio_ = 0;
  SlotId entries_ = 0;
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
  }

  std::optional<NgramMemory> next() {
    const std::size_t index = std::ranges::find(layers_, decoder_.layer()) - layers_.begin();
    if (index == layers_.size()) return std::nullopt;
    const std::uint32_t filler = config_.count_from_zero(kFiller).value_or(2);
    if (filler >= folded_.size()) config_.refuse(kFiller, "must be in the vocabulary");
    NgramMemory memory{.folded_tokens = folded_, .filler = folded_[filler]};
    const std::uint32_t longest = config_.count(kLongestNgram, 4);
    if (longest < 2) config_.refuse(kLongestNgram, "must be at least 2");
    const HashShape shape{longest, (longest - 1) * config_.count(kHeadsPerNgram, 8),
                          config_.count(kMemoryHeadWidth, 256)};
    if (config_.is_gguf()) {
      take_listed_hash(decoder_, shape, memory);
    } else {
      derive_hash(rows_[index], shape, memory);
    }
    memory.tokens = decoder_.add_floats(longest - 1);
    const std::uint32_t hidden = decoder_.hidden(), key_rows = decoder_.streams() * hidden;
    const StoredMatrix both =
        decoder_.take(kMemoryKeyValue, {key_rows + hidden, shape.heads * shape.columns});
    memory.key = decoder_.linear(kMemoryKey, both.slice_rows(0, key_rows));
    memory.value = decoder_.linear(kMemoryValue, both.slice_rows(key_rows, hidden));
    memory.key_norm = decoder_.stream_norm(kMemoryKeyNorm);
    memory.query_norm = config_.is_gguf()
                            ? Norm{add_ones(decoder_, kMemoryKeyNorm, {decoder_.streams(), hidden}),
                                   decoder_.epsilon(), hidden}
                            : decoder_.stream_norm(kMemoryQueryNorm);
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
    decoder.add_layer(std::move(attention), limited_network(decoder, true), std::move(memory));
  }
  return decoder.finish();
}

}  // namespace

Family deepseek_v41() {
  return {.name = "deepseek_v41",
          .alias = "deepseek_v41_text",
          .gguf_architecture = "deepseek41",
          .converts = false,
          .tensor_names = kNames,
          .inherited_names = pooled_tensor_names(),
          .takes_draft_head = true,
          .draft_layer = "mtp.{L}.",
          .describe = describe};
}

}  // namespace larder::families::known
