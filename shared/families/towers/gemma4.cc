// The vision tower of Gemma 4, which scales every image to a budget of tokens. The unified models
// have no layers in it: they embed the pixels of each token directly.
#include <cmath>

#include "shared/base/error.h"
#include "shared/families/tower_layout.h"
#include "shared/families/tower_reader.h"

namespace larder::families::towers::gemma4 {
namespace {

constexpr Key kPoolSide{"pooling_kernel_size", "projector.scale_factor", 16};
constexpr Key kHeadWidth{"head_dim", "attention.head_dim", 1024};
constexpr Key kKvHeads{"num_key_value_heads", "attention.head_count_kv", 256};
constexpr Key kPositions{"position_embedding_size", "", 1 << 16};
constexpr Key kUnifiedWidth{"mm_embed_dim", "embedding_length", 16384};
constexpr Key kUnifiedPositions{"mm_posemb_size", "", 1 << 16};
constexpr Key kPartWidth{"hidden_size_per_layer_input", "embedding_length_per_layer_input", 4096};
constexpr Key kKeyRows{"count of rows", "", 1 << 16};
constexpr Key kPadding{"pad_token_id", "pad_token_id"};
constexpr TensorName kQueryNorm{".self_attn.q_norm", ".attn_q_norm"};
constexpr TensorName kUnifiedInput{"patch_ln1", "v.patch_norm.1"};
constexpr TensorName kOutput{"model.embed_vision.embedding_projection", "mm.input_projection"};
constexpr BlockNames kBlock{.attention_norm = {".input_layernorm", ".ln1"},
                            .network_norm = {".pre_feedforward_layernorm", ".ln2"},
                            .query = {".self_attn.q_proj.linear|.self_attn.q_proj", ".attn_q"},
                            .key = {".self_attn.k_proj.linear|.self_attn.k_proj", ".attn_k"},
                            .value = {".self_attn.v_proj.linear|.self_attn.v_proj", ".attn_v"},
                            .output = {".self_attn.o_proj.linear|.self_attn.o_proj", ".attn_out"},
                            .gate = {".mlp.gate_proj.linear|.mlp.gate_proj", ".ffn_gate"},
                            .up = {".mlp.up_proj.linear|.mlp.up_proj", ".ffn_up"},
                            .down = {".mlp.down_proj.linear|.mlp.down_proj", ".ffn_down"}};

struct Sizing {
  std::uint32_t cell;  // a token's side, in pixels
  std::uint32_t budget, most_tokens;
  media::Filter filter;
};

media::Size grid_within(double budget, double cell, media::Size image) {
  const double width = image.width, height = image.height;
  const double factor = std::sqrt(budget * cell * cell / (height * width));
  const auto cells = [&](double side, double other) -> std::uint32_t {
    if (factor * other < cell) return std::clamp(std::floor(side / other), 1.0, budget);
    return std::max(std::floor(factor * side / cell), 1.0);
  };
  return {cells(width, height), cells(height, width)};
}

media::Layout lay_out(const Sizing& sizing, media::Size image) {
  media::Size grid = grid_within(sizing.budget, sizing.cell, image);
  if (grid.width * grid.height > sizing.most_tokens)
    grid = grid_within(sizing.most_tokens, sizing.cell, image);
  media::Layout layout =
      single_view({grid.width * sizing.cell, grid.height * sizing.cell}, grid, sizing.filter);
  layout.views.front().before = "<|image>";
  layout.after = "<image|>";
  return layout;
}

Patching read_patching(const TowerReader& reader, std::uint32_t side) {
  Patching patching = reader.patching(side, {0, 0, 0}, {1, 1, 1});
  const bool normalises = reader.processor().flag("do_normalize") == true;
  if (normalises) reader.in_gguf("vision.do_normalize", true);
  if (!normalises) patching = {.side = side};
  patching.channels_last = !reader.is_gguf();
  return patching;
}

Clip read_clip(TowerReader& reader, const TensorName& name, const char* least, const char* most) {
  const Clip clip{reader.read_floats(name, 1, least)[0], reader.read_floats(name, 1, most)[0]};
  if (!std::islessequal(clip.least, clip.most))
    base::fail("its layer {} clips to between {} and {}", reader.layer, clip.least, clip.most);
  return clip;
}

VisionBlock read_block(TowerReader& reader, const BlockShape& shape, bool clips) {
  VisionBlock block = reader.block(kBlock, shape);
  block.scale = 1;
  block.query_norm = reader.norm(kQueryNorm, shape.head_width, shape.epsilon);
  block.key_norm =
      reader.norm({".self_attn.k_norm", ".attn_k_norm"}, shape.head_width, shape.epsilon);
  block.value_norm = Norm{.epsilon = shape.epsilon, .run = shape.head_width};
  block.attention_post_norm =
      reader.norm({".post_attention_layernorm", ".attn_post_norm"}, shape.width, shape.epsilon);
  block.network_post_norm =
      reader.norm({".post_feedforward_layernorm", ".ffn_post_norm"}, shape.width, shape.epsilon);
  if (!clips) return block;
  const auto clip = [&reader](Projection& projection, const TensorName& name) {
    projection.input_clip = read_clip(reader, name, ".input_min", ".input_max");
    projection.output_clip = read_clip(reader, name, ".output_min", ".output_max");
  };
  clip(block.query, kBlock.query);
  clip(block.key, kBlock.key);
  clip(block.value, kBlock.value);
  clip(block.output, kBlock.output);
  clip(block.network.gate, kBlock.gate);
  clip(*block.network.up, kBlock.up);
  clip(block.network.down, kBlock.down);
  return block;
}

// These two return the width of their rows.
std::uint32_t add_encoder(TowerReader& reader, std::uint32_t side, std::uint32_t pool,
                          float epsilon) {
  BlockShape shape{reader.count(tower_key::kWidth, 768), reader.count(tower_key::kHeads, 12),
                   reader.count(tower_key::kNetworkWidth, 3072), epsilon,
                   reader.activation("hidden_activation", "gelu_pytorch_tanh")};
  shape.head_width = reader.extent(kHeadWidth, 64, kQueryNorm, 0);
  shape.kv_heads = reader.is_gguf()
                       ? std::max(reader.extent(kKeyRows, 0, kBlock.key, 0) / shape.head_width, 1U)
                       : reader.count(kKvHeads, 12);
  constexpr TensorName kTable{"patch_embedder.position_embedding_table", "v.position_embd.weight"};
  const std::uint32_t width = shape.width;
  const std::uint32_t positions = reader.extent(kPositions, 10240, kTable, 1, "");
  if (positions < reader.tower.most_tokens * pool)
    reader.vision().refuse(kPositions.json, "an image may have more patches along a side");

  // The model takes levels from -1 to 1.
  Patching& patching = reader.tower.patching = read_patching(reader, side);
  for (std::size_t i = 0; i < patching.mean.size(); ++i) {
    patching.deviation.at(i) /= 2;
    patching.mean.at(i) += patching.deviation.at(i);
  }
  // Each half of a head turns on its own: the first with the column.
  Rope half = axial_rope(shape.head_width, reader.rope_theta(100));
  half.frequencies.resize(shape.head_width / 4);
  for (const std::uint8_t axis : {2, 1}) {
    half.axes.assign(half.frequencies.size(), axis);
    reader.tower.ropes.push_back({half, axis == 2 ? 0 : shape.head_width / 2});
  }
  reader.add(reader.flat_patches({"patch_embedder.input_proj", "v.patch_embd"}, width));
  reader.add(
      AddPositions{AddPositions::Kind::kByAxis, reader.table(kTable, {2, positions, width}, "")});
  const bool clips =
      reader.vision().flag("use_clipped_linears").value_or(reader.has(kBlock.query, ".input_min"));
  for (; reader.layer < reader.count(tower_key::kLayers, 16); ++reader.layer)
    reader.add(read_block(reader, shape, clips));
  reader.add(Merge{pool, Merge::Kind::kMean});
  Standardise standardise{std::sqrt(static_cast<float>(width))};
  constexpr TensorName kBias{"std_bias", "v.std_bias"};
  if (reader.vision().flag("standardize").value_or(reader.is_gguf() && reader.has(kBias, ""))) {
    standardise.bias = reader.numbers(kBias, width, "");
    standardise.scales = reader.numbers({"std_scale", "v.std_scale"}, width, "");
  }
  reader.add(standardise);
  return width;
}

std::uint32_t add_embedder(TowerReader& reader, std::uint32_t cell) {
  constexpr float kEpsilon = 1e-5F;
  constexpr TensorName kPatches{"patch_dense", "v.patch_embd"};
  constexpr TensorName kTable{"pos_embedding", "v.position_embd.weight"};
  reader.in_gguf("projector_type", std::string("gemma4uv"));
  const std::uint32_t width = reader.count(kUnifiedWidth, 3840), pixels = 3 * cell * cell;
  const std::uint32_t positions = reader.extent(kUnifiedPositions, 1120, kTable, 1, "");
  if (positions < reader.tower.most_tokens)
    reader.vision().refuse(kUnifiedPositions.json, "an image may have more tokens along a side");
  reader.tower.patching = read_patching(reader, cell);
  reader.add(reader.norm(kUnifiedInput, pixels, kEpsilon));
  reader.add(reader.projection(kPatches, {width, pixels}));
  reader.add(reader.norm({"patch_ln2", "v.patch_norm.2"}, width, kEpsilon));
  reader.put_channels_first_in_gguf(kUnifiedInput);
  reader.put_channels_first_in_gguf(kUnifiedInput, ".bias");
  reader.put_channels_first_in_gguf(kPatches);
  reader.add(reader.is_gguf() ? AddPositions{AddPositions::Kind::kByAxis,
                                             reader.table(kTable, {2, positions, width}, "")}
                              : AddPositions{AddPositions::Kind::kByAxisInTurn,
                                             reader.table(kTable, {positions, 2, width}, "")});
  if (TowerTensorNote* note = reader.in_gguf(kTable, "")) {
    note->shape = {2, positions, width};
    note->stored.rows = 2 * positions;
    note->stored.columns = width;
    for (std::uint32_t i = 0; i < 2 * positions; ++i)
      note->rows.push_back(i % positions * 2 + i / positions);
  }
  reader.add(reader.norm({"pos_norm", "v.patch_norm.3"}, width, kEpsilon));
  return width;
}

Bidirectional read_bidirectional(const TowerReader& reader, bool is_unified,
                                 std::uint32_t most_tokens) {
  const Config text = reader.text();
  constexpr std::string_view kKey = "use_bidirectional_attention";
  // Few GGUF files say. Only the small releases, which have per-layer embeddings, are causal.
  const bool usual = text.is_gguf() ? text.count_from_zero(kPartWidth).value_or(0) == 0
                                    : is_unified && !text.keys().is_null(kKey);
  const std::string where = (text.is_gguf() ? reader.vision() : text.keys())
                                .text(kKey)
                                .value_or(usual ? "vision" : "none");
  reader.in_gguf(fmt::format("vision.{}", kKey), where);
  if (where != "vision") return Bidirectional::kNowhere;
  if (!is_unified) return Bidirectional::kInWindows;
  // Its image tokens would see each other from beyond the window, too.
  if (text.count(key::kWindow, 1024) < most_tokens)
    text.refuse(key::kWindow, "an image may have more tokens; lower image-max-tokens to that");
  return Bidirectional::kEverywhere;
}

Senses describe(TowerReader& reader) {
  const bool is_unified = reader.has(kUnifiedInput);
  const std::uint32_t side = reader.count(tower_key::kPatchSide, 16);
  const std::uint32_t pool = reader.count(kPoolSide, 3);
  const std::uint32_t budget = reader.processor().count("max_soft_tokens", 1, 4096).value_or(280);
  reader.in_gguf("vision.max_soft_tokens", budget);
  const Sizing sizing{side * pool, budget, std::min(budget, reader.most_tokens()),
                      reader.filter(media::Filter::kBicubic)};
  reader.tower.most_tokens = sizing.most_tokens;
  const float epsilon = reader.epsilon("rms_norm_eps", 1e-6F);
  const std::uint32_t width =
      is_unified ? add_embedder(reader, sizing.cell) : add_encoder(reader, side, pool, epsilon);
  reader.add(Norm{.epsilon = epsilon});
  reader.add(reader.projection(kOutput, {reader.hidden(), width}));
  reader.tower.token = reader.token(kPadding, 0);
  reader.tower.bidirectional = read_bidirectional(reader, is_unified, sizing.most_tokens);
  return {.sight = media::Sight{{"<|image|>", "<|image|>"},
                                [sizing](media::Size image) { return lay_out(sizing, image); }},
          .vision = reader.finish()};
}

}  // namespace

TowerKind kind() {
  return {.families = "gemma4",
          .gguf_projector = "gemma4v|gemma4uv",
          .names = {"model.vision_tower.|model.vision_embedder.", "encoder.layers."},
          .describe = describe};
}

}  // namespace larder::families::towers::gemma4
