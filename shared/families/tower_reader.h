// What a file in towers/ defines, and what it builds its Tower with. towers/NAME.cc has a function
// `towers::NAME::kind()`, and the build collects those into known_towers(). Every look-up throws an
// Error that names the file, and the key or the tensor.
#pragma once

#include <nlohmann/json.hpp>

#include "shared/base/options.h"
#include "shared/families/config.h"
#include "shared/families/parts/tower.h"
#include "shared/families/projector_notes.h"
#include "shared/families/storage.h"
#include "shared/families/tensor_name.h"

namespace larder::families {

// A tower's tensors, in safetensors. A TensorName's spellings here lack ".weight" and ".bias", and
// are tried after each of the roots. A leading '.' follows `layers`, or "v.blk.", and the layer.
struct TowerNames {
  std::string_view roots;  // with '|' between them; a checkpoint with none has no tower
  std::string_view layers;
};

struct BlockNames {
  TensorName attention_norm{".norm1", ".ln1"}, network_norm{".norm2", ".ln2"};
  TensorName fused{".attn.qkv", ".attn_qkv"};  // all the queries, then the keys, then the values
  TensorName query{".attn.q_proj", ".attn_q"}, key{".attn.k_proj", ".attn_k"};
  TensorName value{".attn.v_proj", ".attn_v"}, output{".attn.proj", ".attn_out"};
  // `up` if it is gated. One that has the gate's name lies in that matrix, after the gate's rows.
  TensorName gate{".mlp.fc1", ".ffn_up"}, up{}, down{".mlp.fc2", ".ffn_down"};
};

struct BlockShape {
  std::uint32_t width = 0;
  std::uint32_t heads = 0;
  std::uint32_t network_width = 0;
  float epsilon = 0;
  kernels::Gating gating;
  std::uint32_t head_width = width / heads;
  std::uint32_t kv_heads = heads;
};

namespace tower_key {

inline constexpr Key kLayers{"num_hidden_layers", "block_count", 256, "depth"};
inline constexpr Key kWidth{"hidden_size", "embedding_length", 16384};
inline constexpr Key kHeads{"num_attention_heads", "attention.head_count", 256, "num_heads"};
inline constexpr Key kNetworkWidth{"intermediate_size", "feed_forward_length", 65536};
inline constexpr Key kPatchSide{"patch_size", "patch_size", 256};
inline constexpr Key kMergeSide{"spatial_merge_size", "spatial_merge_size", 16};

}  // namespace tower_key

inline constexpr std::array kClipMean{0.48145466F, 0.4578275F, 0.40821073F};
inline constexpr std::array kClipDeviation{0.26862954F, 0.26130258F, 0.27577711F};

class TowerReader {
 public:
  // `source` has the tower: it is `model` itself, or an mmproj file. All three must outlive this.
  TowerReader(const checkpoint::Checkpoint& model, const checkpoint::Checkpoint& source,
              const base::LoadOptions& options, const TowerNames& names);
  TowerReader(const TowerReader&) = delete;
  TowerReader& operator=(const TowerReader&) = delete;

  bool is_gguf() const { return source_.format == checkpoint::Format::kGguf; }
  bool has_tower() const;
  Config text() const { return Config(model_); }  // the language model's settings
  std::uint32_t hidden() const;                   // and its width
  std::uint32_t most_tokens() const { return options_.image_max_tokens; }

  // In GGUF the first is "clip.", and the others are "clip.vision.". A missing one is empty.
  const checkpoint::Keys& config() const { return config_; }
  const checkpoint::Keys& vision() const { return vision_; }        // vision_config
  const checkpoint::Keys& processor() const { return processor_; }  // the image processor's
  // A token's id, from the model's own settings.
  std::uint32_t token(const Key& key, std::uint32_t usual) const;
  // All of processor_config.json.
  checkpoint::Keys processors() const;
  // In vision().
  std::uint32_t count(const Key& key, std::uint32_t class_default) const;
  void require_text(std::string_view key, std::string_view only) const;  // if it is there
  // For a count that a GGUF has only as one of a tensor's extents.
  std::uint32_t extent(const Key& key, std::uint32_t class_default, const TensorName& name,
                       std::size_t place, std::string_view suffix = ".weight") const;
  kernels::Gating activation(std::string_view key, std::string_view class_default) const;
  float epsilon(std::string_view key, float class_default) const;
  double rope_theta(double class_default) const;
  // In processor().
  media::Filter filter(media::Filter class_default) const;
  Patching patching(std::uint32_t side, const std::array<float, 3>& default_mean,
                    const std::array<float, 3>& default_deviation) const;

  bool has(const TensorName& name, std::string_view suffix = ".weight") const;
  const Shape& shape_of(const TensorName& name) const;
  StoredMatrix take(const TensorName& name, const Shape& shape,
                    std::string_view suffix = ".weight");
  std::vector<float> read_floats(const TensorName& name, std::uint32_t count,
                                 std::string_view suffix);
  // The same for a tensor that GGUF keeps in the model's own file. The name is whole.
  std::vector<float> read_model_floats(const TensorName& name, std::uint32_t count) const;
  WeightId numbers(const TensorName& name, std::uint32_t count,
                   std::string_view suffix = ".weight");
  // Whose rows are looked up. `shape` ends in their width.
  WeightId table(const TensorName& name, const Shape& shape, std::string_view suffix = ".weight");
  // A convolution's further extents are flattened into the columns.
  WeightId matrix(const TensorName& name, const Shape& shape, std::string_view suffix = ".weight");
  // The same, with its bias if it has one.
  Projection projection(const TensorName& name, const Shape& shape);
  // A convolution over a patch in several frames, whose count it sets in the tower's patching.
  Projection frame_patches(const TensorName& name, std::uint32_t width);
  // A matrix on a flattened patch, which a GGUF has as a convolution.
  Projection flat_patches(const TensorName& name, std::uint32_t width);
  // A LayerNorm if it has a bias, and otherwise an RMSNorm.
  Norm norm(const TensorName& name, std::uint32_t width, float epsilon);
  // Of `layer`, with attention's usual scale.
  VisionBlock block(const BlockNames& names, const BlockShape& shape);

  void add(TowerStep step) { tower.steps.push_back(std::move(step)); }
  // Throws if nothing took one of the layers' tensors. The reader can then take another tower.
  Tower finish();

  // These say what an mmproj file holds, where a look-up would not. The key follows "clip.".
  void in_gguf(std::string_view key, GgufValue value) const;
  // The note of a tensor that has been taken, to be changed. Null as `notes` is.
  TowerTensorNote* in_gguf(const TensorName& name, std::string_view suffix = ".weight") const;
  // For a tensor that has been taken, whose columns are a patch's levels with channels last.
  void put_channels_first_in_gguf(const TensorName& name,
                                  std::string_view suffix = ".weight") const;

  std::uint32_t layer = 0;
  Tower tower;
  ProjectorNotes* notes = nullptr;  // null unless the folder is being converted

 private:
  std::string name_of(const TensorName& name, std::string_view suffix) const;
  WeightId add(const StoredMatrix& stored, DenseUse use);
  TowerNetwork network(const BlockNames& names, const BlockShape& shape);
  std::array<Projection, 3> split(const TensorName& name, const BlockShape& shape);

  const checkpoint::Checkpoint& model_;
  const checkpoint::Checkpoint& source_;
  const base::LoadOptions& options_;
  TowerNames names_;
  base::Json empty_ = base::Json::object(), processors_, processor_document_;
  checkpoint::Keys config_, vision_, processor_;
  Storage storage_;
  TakenTensors taken_;
};

// The first half of a head's pairs turn with a patch's row, and the second with its column.
Rope axial_rope(std::uint32_t head_width, double theta);

struct TowerKind {
  std::string_view families;        // those that may have it, with '|' between them
  std::string_view gguf_projector;  // clip.projector_type, likewise
  TowerNames names;
  Senses (*describe)(TowerReader&) = nullptr;
};

std::vector<TowerKind> known_towers();

}  // namespace larder::families
