// BERT: an encoder with learned positions and a LayerNorm after each residual sum. It embeds a
// text, or with a classifier scores a pair of them.
#include <algorithm>

#include "shared/families/blocks.h"
#include "shared/families/family.h"

namespace larder::families::known::bert {
namespace {

constexpr Key kLayerNormEpsilon{"layer_norm_eps", "attention.layer_norm_epsilon"};

// The second spellings are those of checkpoints that came from TensorFlow.
struct LayerNormNames {
  TensorName weight, bias;
};
constexpr LayerNormNames kFirstNorm{
    {"model.embeddings.LayerNorm.weight|model.embeddings.LayerNorm.gamma",
     "token_embd_norm.weight"},
    {"model.embeddings.LayerNorm.bias|model.embeddings.LayerNorm.beta", "token_embd_norm.bias"}};
constexpr LayerNormNames kNormAfterAttention{
    {".attention.output.LayerNorm.weight|.attention.output.LayerNorm.gamma",
     ".attn_output_norm.weight"},
    {".attention.output.LayerNorm.bias|.attention.output.LayerNorm.beta",
     ".attn_output_norm.bias"}};
constexpr LayerNormNames kNormAfterNetwork{
    {".output.LayerNorm.weight|.output.LayerNorm.gamma", ".layer_output_norm.weight"},
    {".output.LayerNorm.bias|.output.LayerNorm.beta", ".layer_output_norm.bias"}};

constexpr TensorName kPositions{"model.embeddings.position_embeddings.weight",
                                "position_embd.weight"};
constexpr TensorName kSegments{"model.embeddings.token_type_embeddings.weight",
                               "token_types.weight"};
constexpr TensorName kUpBias{".intermediate.dense.bias", ".ffn_up.bias"};
constexpr TensorName kDownBias{".output.dense.bias", ".ffn_down.bias"};
constexpr TensorName kPooler{"model.pooler.dense.weight", "cls.weight"};
constexpr TensorName kPoolerBias{"model.pooler.dense.bias", "cls.bias"};
constexpr TensorName kScore{"classifier.weight", "cls.output.weight|cls.weight"};
constexpr TensorName kScoreBias{"classifier.bias", "cls.output.bias|cls.bias"};

constexpr Respelling kRespellings[] = {{kEmbedding, "model.embeddings.word_embeddings.weight"},
                                       {kQuery, ".attention.self.query.weight"},
                                       {kQueryBias, ".attention.self.query.bias"},
                                       {kKey, ".attention.self.key.weight"},
                                       {kKeyBias, ".attention.self.key.bias"},
                                       {kValue, ".attention.self.value.weight"},
                                       {kValueBias, ".attention.self.value.bias"},
                                       {kOutput, ".attention.output.dense.weight"},
                                       {kOutputBias, ".attention.output.dense.bias"},
                                       {kDenseUp, ".intermediate.dense.weight"},
                                       {kDenseDown, ".output.dense.weight"}};

Norm layer_norm(Decoder& decoder, const LayerNormNames& names) {
  Norm norm = decoder.norm(names.weight, decoder.hidden());
  norm.bias = decoder.numbers(names.bias, {decoder.hidden()});
  return norm;
}

Connection post_norm(Decoder& decoder, Place place) {
  if (place == Place::kEnd) return {};
  return {.sum_norm = layer_norm(decoder,
                                 place == Place::kMixer ? kNormAfterAttention : kNormAfterNetwork)};
}

constexpr ClassDefaults kDefaults{.layers = 12,
                                  .hidden = 768,
                                  .heads = 12,
                                  .vocabulary = 30522,
                                  .context = 512,
                                  .epsilon = 1e-12F,
                                  .attention_bias = true,
                                  .activation = "gelu|gelu_new|gelu_pytorch_tanh",
                                  .connection = post_norm,
                                  .epsilon_key = kLayerNormEpsilon,
                                  .is_encoder = true};

// Where nothing is declared, sentence-transformers takes the mean.
Purpose purpose(const checkpoint::Checkpoint& checkpoint) {
  Purpose purpose = declared_purpose(checkpoint);
  if (purpose.task == Task::kReranking) purpose.pooling = Pooling::kFirst;
  if (purpose.task != Task::kGeneration) return purpose;
  const Config config(checkpoint);
  for (const std::string& name : config.keys().words("architectures")) {
    if (name != "BertModel" && name != "BertForMaskedLM" && name != "BertForPreTraining")
      config.keys().refuse("architectures", "only a BERT that embeds or reranks is supported");
  }
  purpose.task = Task::kEmbedding;
  purpose.pooling = Pooling::kMean;
  return purpose;
}

// llama.cpp's converter leaves the pooler's matrix out, and its older releases called the score's
// by that name.
void add_classifier(Decoder& decoder, Pooler& pooler) {
  const std::uint32_t hidden = decoder.hidden();
  if (!decoder.config.is_gguf() || (decoder.has(kPooler) && rows_of(decoder, kPooler) > 1)) {
    pooler.dense = decoder.linear(kPooler, hidden, hidden, DenseUse::kChoice);
    pooler.dense->bias = decoder.numbers(kPoolerBias, {hidden});
  }
  pooler.score = score_row(decoder, kScore);
  pooler.score->bias = decoder.numbers(kScoreBias, {1});
}

Model describe(const Config& config, Weights& weights) {
  if (config.keys().text("position_embedding_type").value_or("absolute") != "absolute")
    config.keys().refuse("position_embedding_type", "only absolute is supported");
  if (config.keys().flag("is_decoder") == true)
    config.keys().refuse("is_decoder", "only an encoder is supported");
  const bool is_erf = config.keys().text("hidden_act").value_or("gelu") == "gelu";
  const std::uint32_t width = config.count(key::kFeedForwardWidth, 3072);

  Decoder decoder(config, weights, kDefaults, purpose(weights.source()));
  const std::uint32_t hidden = decoder.hidden();
  const WeightId positions = decoder.numbers(kPositions, {decoder.context(), hidden});
  const WeightId segments = decoder.numbers(kSegments, {rows_of(decoder, kSegments), hidden});
  const Norm first_norm = layer_norm(decoder, kFirstNorm);
  if (decoder.task() == Task::kReranking) add_classifier(decoder, decoder.pooler());
  while (!decoder.is_done()) {
    Attention attention = attention_heads(decoder, head_shape(decoder));
    attention.bidirectional = true;
    Network network = dense_network(decoder, width, false);
    network.description.gating = is_erf ? kernels::Gating::kGeluErf : kernels::Gating::kGeluTanh;
    network.description.biases = {decoder.numbers(kUpBias, {width}),
                                  decoder.numbers(kDownBias, {hidden})};
    decoder.add_layer(attention, network);
  }
  Model model = decoder.finish();
  model.position_embedding = positions;
  model.segment_embedding = segments;
  model.embedding_norm = first_norm;
  return model;
}

}  // namespace

Family family() {
  return {.name = "bert",
          .gguf_architecture = "bert",
          .respellings = kRespellings,
          .describe = describe,
          .purpose = purpose};
}

}  // namespace larder::families::known::bert
