// A model as plain data: one description a layer, from which compute builds its blocks, and the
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

namespace larder::families {

struct Layer {
  std::optional<NgramMemory> memory;
  Connection mixer_connection;
  Mixer mixer;
  Connection feed_forward_connection;
  FeedForward feed_forward;
};

struct Model {
  // Those that its logits come from.
  std::size_t own_layers() const { return layers.size() - draft_layers; }

  std::string family;
  std::uint64_t fingerprint = 0;  // the checkpoint's
  std::uint32_t hidden = 0;
  std::uint32_t vocabulary = 0;
  std::uint32_t max_context = 0;

  WeightId embedding = 0;
  float embedding_scale = 1;
  std::optional<Norm> embedding_norm;
  std::vector<float> stream_weights{1};  // that the stream carries at first, one for each lane
  float residual_scale = 1;              // on each branch's output
  std::vector<Layer> layers;
  Connection final_connection;
  Linear head;
  float logit_divisor = 1;
  std::uint32_t draft_layers = 0;  // the last of `layers`, for one of these
  std::optional<MtpHead> draft_head;
  std::optional<BlockHead> block_head;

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
