#include "shared/families/model.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "shared/base/error.h"
#include "shared/base/spelling.h"
#include "shared/families/family.h"
#include "shared/families/senses.h"
#include "shared/families/share.h"

namespace larder::families {
namespace {

void quantize_dense(LoadPlan& plan, std::string_view type_name) {
  const kernels::WeightType wanted = kernels::find_type(base::upper_case(type_name)).value();
  for (DenseWeight& weight : plan.dense) {
    if (weight.use != DenseUse::kProduct || kernels::info(weight.type).block_columns > 1) continue;
    const kernels::WeightType type = kernels::fitting_type(wanted, weight.columns());
    if (kernels::info(type).block_columns > 1) weight.type = type;
  }
}

Model read_layers(const checkpoint::Checkpoint& checkpoint, const Config& config,
                  const Family& family) {
  Weights weights(checkpoint, config, family);
  Model model = family.describe(config, weights);
  model.plan.settings_hash = weights.settings_hash(model.own_layers());
  return model;
}

// A draft head that cannot be used is no reason to refuse the model.
Model read_model(const checkpoint::Checkpoint& checkpoint, const Config& config, Family family) {
  try {
    return read_layers(checkpoint, config, family);
  } catch (const base::Error& error) {
    if (!std::exchange(family.takes_draft_head, false)) throw;
    Model model = read_layers(checkpoint, config, family);
    model.skipped += fmt::format("; the head cannot be used: {}", error.what());
    return model;
  }
}

// Stickiness sets in over the first layers, whose experts write much of the residual stream. The
// last layer has none, since only the rows that want logits are sure to reach it.
void add_pick_slots(Model& model) {
  constexpr float kRampLayers = 4;
  for (std::size_t i = 0; i + 1 < model.own_layers(); ++i) {
    for (Branch& branch : model.layers[i].branches) {
      auto* network = std::get_if<FeedForward>(&branch.block);
      if (network == nullptr || !network->router || !network->router->by_token.empty()) continue;
      network->router->picks = static_cast<SlotId>(model.slots.size());
      network->router->stickiness_share = std::min(static_cast<float>(i + 1) / kRampLayers, 1.0F);
      model.slots.push_back(
          {.kind = Slot::Kind::kPicks, .picks = model.plan.layers[network->expert_layer].top_k});
    }
  }
}

// A ring cannot hold the keys that come after a query, so these layers keep theirs in pages.
void let_images_be_seen(Model& model, Bidirectional where) {
  if (where == Bidirectional::kNowhere) return;
  for (Layer& layer : std::span(model.layers).first(model.own_layers())) {
    auto* attention = std::get_if<Attention>(&layer.branches.front().block);
    if (attention == nullptr || (where == Bidirectional::kInWindows && !attention->window))
      continue;
    attention->sees_images = true;
    attention->ring = false;
    for (std::uint32_t i = 0; i < attention->slots(); ++i)
      model.slots[attention->slot + i].kind = Slot::Kind::kPages;
  }
}

// They stay out of the load plan, whose hash names the saved state of text too.
void add_span_biases(Model& model, const Tower& tower) {
  for (std::size_t i = 0; i < tower.selection_biases.size(); ++i) {
    for (Branch& branch : model.layers.at(i).branches) {
      auto* network = std::get_if<FeedForward>(&branch.block);
      if (network == nullptr || !network->router) continue;
      assert(tower.selection_biases[i].size() ==
             model.plan.layers[network->expert_layer].experts.size());
      network->router->span_bias = tower.selection_biases[i];
    }
  }
}

}  // namespace

std::size_t Model::own_expert_layers() const {
  for (const Layer& layer : std::span(layers).subspan(own_layers())) {
    if (const auto* network = layer.find<FeedForward>()) return network->expert_layer;
  }
  return plan.layers.size();
}

const FeedForward& Model::feed_forward(std::size_t expert_layer) const {
  for (const Layer& layer : layers) {
    for (const Branch& branch : layer.branches) {
      const auto* network = std::get_if<FeedForward>(&branch.block);
      if (network != nullptr && network->expert_layer == expert_layer) return *network;
    }
  }
  throw std::out_of_range("no feed-forward network has those experts");
}

const FeedForward* Model::network_after(const FeedForward& network) const {
  bool is_passed = false;
  for (const Layer& layer : std::span(layers).first(own_layers())) {
    for (const Branch& branch : layer.branches) {
      const auto* each = std::get_if<FeedForward>(&branch.block);
      if (each != nullptr && is_passed) return each;
      is_passed |= each == &network;
    }
  }
  return nullptr;
}

bool Model::last_branch_feeds_head() const {
  return draft_head || (block_head && block_head->tapped_layers.back() == own_layers());
}

bool Model::last_branch_is_for_logits() const {
  const Branch& last = layers.at(own_layers() - 1).branches.back();
  return std::holds_alternative<FeedForward>(last.block) && !last.connection.convolution &&
         !last_branch_feeds_head();
}

bool Model::sees_whole_images() const {
  return senses.vision && std::ranges::any_of(layers, [](const Layer& layer) {
           const auto* attention = layer.find<Attention>();
           return attention != nullptr && attention->sees_images;
         });
}

bool Model::is_encoder() const {
  const auto* attention = layers.empty() ? nullptr : layers.front().find<Attention>();
  return attention != nullptr && attention->bidirectional;
}

Model describe(const checkpoint::Checkpoint& checkpoint, const base::LoadOptions& options) {
  const Config config(checkpoint, options.rope_scaling);
  Family family = recognise(config);
  if (options.speculation == base::Switch::kOff) family.takes_draft_head = false;
  Senses senses = options.share ? Senses() : describe_senses(checkpoint, options);
  family.uses_vision = senses.vision.has_value();
  family.uses_audio = senses.audio.has_value();
  Model model = read_model(checkpoint, config, family);
  model.family = family.name;
  model.fingerprint = checkpoint.fingerprint;
  model.plan.files = checkpoint.files;
  model.plan.rope_scaling = options.rope_scaling;
  if (options.share) return cut_to_share(model, *options.share);
  add_pick_slots(model);
  if (senses.vision) {
    let_images_be_seen(model, senses.vision->bidirectional);
    add_span_biases(model, *senses.vision);
  }
  model.senses = std::move(senses);
  if (!options.dense_type.empty()) quantize_dense(model.plan, options.dense_type);
  return model;
}

Model describe(const base::ModelSource& source, const base::LoadOptions& options) {
  return describe(checkpoint::open(source.model, checkpoint::Vocabulary::kSkip, {source.mirrors}),
                  options);
}

}  // namespace larder::families
