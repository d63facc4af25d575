// A model as plain data: one description a layer, from which its programs are built, and the
// load plan. Nothing here says which family or file format it came from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shared/base/options.h"
#include "shared/checkpoint/checkpoint.h"
#include "shared/families/load_plan.h"
#include "shared/families/parts/connections.h"
#include "shared/families/parts/heads.h"
#include "shared/families/parts/mixers.h"
#include "shared/families/parts/networks.h"
#include "shared/families/parts/pooler.h"
#include "shared/families/parts/tower.h"
#include "shared/families/task.h"

namespace larder::families {

using Block = std::variant<Attention, LatentAttention, CompressedAttention, DeltaNet, Mamba,
                           FeedForward, LayerEmbedding>;

// One block, and how it meets the residual stream.
struct Branch {
  Connection connection;
  Block block;
};

struct Layer {
  // Its first block of that kind, or null.
  template <typename Kind>
  const Kind* find() const {
    for (const Branch& branch : branches) {
      if (const Kind* block = std::get_if<Kind>(&branch.block)) return block;
    }
    return nullptr;
  }

  std::vector<Branch> branches;       // at least one; usually a mixer and a feed-forward network
  std::optional<NgramMemory> memory;  // comes before them
};

struct Model {
  // Those that its logits come from, and the feed-forward networks in them.
  std::size_t own_layers() const { return layers.size() - draft_layers; }
  std::size_t own_expert_layers() const;
  const FeedForward& feed_forward(std::size_t expert_layer) const;
  // The one that runs after `network`, which is one of this model's; null after the last own one.
  const FeedForward* network_after(const FeedForward& network) const;
  // Whether a draft head takes what its last layer gives.
  bool last_branch_feeds_head() const;
  // Whether nothing but a row's own logits depends on its last branch.
  bool last_branch_is_for_logits() const;
  // Whether an image's tokens see each other in both directions, in some layer.
  bool sees_whole_images() const;
  // Whether all tokens do. An input then takes one step, and leaves nothing that could be reused.
  bool is_encoder() const;

  std::string family;
  Task task = Task::kGeneration;
  std::uint64_t fingerprint = 0;  // the checkpoint's
  std::uint32_t hidden = 0;
  std::uint32_t vocabulary = 0;
  std::uint32_t max_context = 0;

  WeightId embedding = 0;
  float embedding_scale = 1;
  std::optional<WeightId> position_embedding, segment_embedding;  // both or neither; are added
  std::optional<Norm> embedding_norm;
  std::optional<LayerEmbeddings> layer_embeddings;
  std::vector<float> stream_weights{1};  // for reading each residual stream, at first
  float residual_scale = 1;              // on each branch's output
  std::vector<Layer> layers;
  Connection final_connection;
  std::optional<Pooler> pooler;  // unless it generates; `head` is then unused
  Linear head;
  float logit_divisor = 1;
  std::optional<float> logit_cap;  // after that, a logit becomes cap * tanh(logit / cap)
  std::uint32_t draft_layers = 0;  // the last of `layers`, for one of these
  std::optional<MtpHead> draft_head;
  std::optional<BlockHead> block_head;
  Senses senses;

  std::vector<Slot> slots;
  RopeSettings rope_settings;
  LoadPlan plan;
  bool is_share = false;  // a worker's: of its layers, only the routed experts are there
  std::string skipped;    // what else the checkpoint holds, in words
};

// Recognises the family by its architecture, and checks every tensor's presence, shape and type.
// Throws an Error that names the file and the cause.
Model describe(const checkpoint::Checkpoint& checkpoint, const base::LoadOptions& options = {});

// The same, for the checkpoint that `source` names.
Model describe(const base::ModelSource& source, const base::LoadOptions& options);

}  // namespace larder::families
