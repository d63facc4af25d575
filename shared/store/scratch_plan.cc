#include "shared/store/scratch_plan.h"

#include <algorithm>
#include <numeric>

#include "kernels/activations.h"
#include "kernels/attention.h"
#include "shared/base/units.h"

namespace larder::store {
namespace {

// Scoring a prompt passes over the head's weights once for this many positions.
constexpr std::uint64_t kLeastLogitRows = 16;

void grow(std::uint64_t& size, std::uint64_t needed) { size = std::max(size, needed); }

void make_room(ActivationBytes& bytes, kernels::WeightType weights, std::uint64_t columns,
               std::uint64_t rows) {
  const kernels::ActivationType type = kernels::info(weights).activations;
  grow(bytes[static_cast<std::size_t>(type)], rows * kernels::activation_bytes(type, columns));
}

std::uint64_t decode_spans(const ComputeGrant& grant) {
  return base::divide_up(grant.context, kernels::kSpanKeys) + grant.decode_rows();
}

std::uint64_t lanes_width(const families::Model& model) {
  return model.stream_weights.size() * model.hidden;
}

}  // namespace

std::array<std::uint64_t, 8> row_widths(const families::Attention& a) {
  const std::uint64_t heads = a.heads, kv_heads = a.kv_heads;
  return {a.gated ? heads * (a.key_width + a.value_width) : 0,
          heads * a.key_width,
          kv_heads * a.key_width,
          kv_heads * a.value_width,
          heads * a.value_width,
          a.key_convolution ? kv_heads * a.key_width : 0,
          a.value_convolution ? kv_heads * a.value_width : 0,
          a.relative_bias ? heads * a.relative_bias->curves : 0};
}

std::array<std::uint64_t, 5> row_widths(const families::LatentAttention& a) {
  const std::uint64_t heads = a.heads;
  return {a.query_latent_width, heads * (a.plain_width + a.rotated_width),
          a.latent_width + a.rotated_width, heads * a.value_width,
          a.gate ? heads * a.value_width : 0};
}

std::array<std::uint64_t, 7> row_widths(const families::CompressedAttention& a) {
  const std::uint64_t channels = std::uint64_t{a.heads} * a.width;
  return {a.query_latent_width,
          channels,
          a.width,
          channels,
          channels / a.groups.size(),
          a.group_width,
          a.groups.size() * a.group_width};
}

std::array<std::uint64_t, 8> row_widths(const families::DeltaNet& net) {
  return {net.channels(),
          net.channels(),
          net.value_channels(),
          net.value_channels(),
          net.decays(),
          net.value_heads,
          net.gate_down ? net.key_width : 0,
          net.decay_down ? net.key_width : 0};
}

std::array<std::uint64_t, 2> row_widths(const families::HyperConnection& lanes,
                                        const families::Model& model) {
  return {lanes_width(model), model.plan.dense[lanes.weights.weight].rows()};
}

std::array<std::uint64_t, 4> row_widths(const families::GatedHyperConnection& lanes,
                                        const families::Model& model) {
  return {lanes_width(model), lanes_width(model), lanes.rank, model.stream_weights.size()};
}

std::array<std::uint64_t, 5> row_widths(const families::NgramMemory& memory,
                                        const families::Model& model) {
  return {1, memory.heads.size() * model.plan.tables[memory.table].columns(), lanes_width(model),
          model.hidden, lanes_width(model)};
}

std::uint64_t stream_width(const families::Model& model) {
  const std::uint64_t lanes = model.stream_weights.size();
  return lanes_width(model) + base::round_up(lanes * (2 + lanes), 16);
}

ScratchPlan::ScratchPlan(const families::Model& model, const ComputeGrant& grant)
    : rows(std::max(grant.prefill_chunk, grant.decode_rows())),
      logit_rows(std::min(rows, std::max<std::uint64_t>(grant.decode_rows(), kLeastLogitRows))),
      residuals((rows + grant.decode_rows()) * (stream_width(model) + 2 * model.hidden)),
      stream(rows * model.hidden),
      logits(logit_rows * model.vocabulary) {
  for (const families::DenseWeight& weight : model.plan.dense) {
    if (weight.use != families::DenseUse::kNumbers)
      make_room(inputs, weight.type, weight.columns(), rows);
  }
  for (const families::ExpertLayer& layer : model.plan.layers) {
    grow(picks, rows * layer.top_k);
    grow(wave_picks, std::max<std::uint64_t>(rows, grant.decode_rows() * layer.top_k));
  }
  const std::vector<SlotPlace> slots = SequenceLayout(model, grant.kv_type).slots;
  for (const SlotPlace& slot : slots) {
    if (slot.kind != families::Slot::Kind::kRing) continue;
    const std::uint64_t pages = rows / kernels::kPageKeys + std::uint64_t{2} * grant.parallel;
    grow(ring_bytes, pages * slot.page_bytes());
  }
  fit_junction(model.final_connection, model);
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    const families::Layer& layer = model.layers[i];
    fit(layer.feed_forward, model.plan.layers[i], model);
    if (model.is_share) continue;
    const auto fit_mixer = [&](const auto& mixer) {
      fit_rows(row_widths(mixer));
      fit(mixer, slots, grant);
    };
    std::visit(fit_mixer, layer.mixer);
    if (layer.memory) fit_rows(row_widths(*layer.memory, model));
    fit_junction(layer.mixer_connection, model);
    fit_junction(layer.feed_forward_connection, model);
  }
  // A row goes to no more workers than it has picks. A message is there as it is encoded, as ZeroMQ
  // holds it, and twice more while it is enciphered.
  if (grant.workers > 0) {
    message_bytes =
        sizeof(float) *
        (stream + 4 * (std::min(grant.workers * stream, expert_outputs) + expert_outputs));
  }
  bookkeeping_bytes = 64 * (2 * rows + picks) + 128 * std::uint64_t{grant.sequence_pages} +
                      16 * (model.vocabulary + std::uint64_t{grant.context} * grant.parallel) +
                      4 * (most_keys + most_blocks + 1) * (rows + grant.decode_rows());
  fit_head(model, grant);
}

void ScratchPlan::fit_head(const families::Model& model, const ComputeGrant& grant) {
  if (model.block_head) {
    tap_width = model.block_head->tapped_layers.size() * model.hidden;
    pair_biases = model.plan.dense[model.block_head->pair_down].columns() + model.vocabulary;
    block_head = (rows + grant.decode_rows()) * tap_width + stream + pair_biases +
                 logit_rows * (stream_width(model) + 2 * model.hidden);
  }
  if (!model.draft_head) return;
  draft_stream = logit_rows * model.hidden;
  // Each request keeps the hidden states of its last step.
  bookkeeping_bytes += sizeof(float) * grant.parallel * (1 + grant.draft_rows) * model.hidden;
}

template <std::size_t kCount>
void ScratchPlan::fit_rows(const std::array<std::uint64_t, kCount>& widths) {
  grow(mixing, rows * std::reduce(widths.begin(), widths.end()));
}

void ScratchPlan::fit_junction(const families::Connection& junction, const families::Model& model) {
  if (const auto* lanes = std::get_if<families::HyperConnection>(&junction.streams))
    fit_rows(row_widths(*lanes, model));
  if (const auto* lanes = std::get_if<families::GatedHyperConnection>(&junction.streams))
    fit_rows(row_widths(*lanes, model));
  if (const auto* lanes = std::get_if<families::AttentionResidual>(&junction.streams))
    grow(mixing, rows * (lanes->earlier + 1));
}

void ScratchPlan::fit_gathering(const kernels::HeadLayout& layout) {
  grow(thread_page_bytes, kernels::kSpanKeys / kernels::kPageKeys * kernels::page_bytes(layout));
}

void ScratchPlan::fit(const families::Attention& attention, Slots slots,
                      const ComputeGrant& grant) {
  const std::uint64_t result = kernels::span_result_floats(attention.value_width);
  const std::uint64_t group = attention.heads / attention.kv_heads;
  grow(rotations, rows * 2 * attention.rope.frequencies.size());
  grow(span_results, decode_spans(grant) * attention.heads * result);
  grow(thread_results, (kTileRows + 1) * group * result);
  if (attention.relative_bias) grow(thread_biases, group * kernels::kSpanKeys);
  if (!attention.indexer) return;
  fit(*attention.indexer, slots, grant);
  fit_gathering(slots[attention.slot].layout);
}

void ScratchPlan::fit(const families::LatentAttention& attention, Slots slots,
                      const ComputeGrant& grant) {
  if (attention.indexer) fit(*attention.indexer, slots, grant);
  kernels::HeadLayout layout = slots[attention.slot].read_layout();
  layout.value_width = attention.latent_width;
  const std::uint64_t result = attention.heads * kernels::span_result_floats(layout.value_width);
  const std::uint64_t spans_each =
      base::divide_up(attention.sparse ? most_keys : grant.context, kernels::kSpanKeys);
  grow(rotations, rows * 2 * attention.rope.frequencies.size());
  grow(absorbed,
       std::min(rows, kLatentRows) * attention.heads * (layout.key_width + layout.value_width));
  grow(span_results, std::min(decode_spans(grant), grant.decode_rows() * spans_each) * result);
  grow(thread_results, 2 * result);
  fit_gathering(layout);
  grow(thread_input_bytes,
       kLatentRows *
           kernels::activation_bytes(kernels::ActivationType::kF32,
                                     std::max(attention.latent_width, attention.plain_width)));
}

void ScratchPlan::fit(const families::CompressedAttention& attention, Slots slots,
                      const ComputeGrant& grant) {
  if (attention.indexer) fit(*attention.indexer, slots, grant);
  if (attention.compressor) fit(*attention.compressor);
  const std::uint64_t entries = attention.sparse ? most_keys
                                : attention.entries
                                    ? grant.context / slots[*attention.entries].ratio
                                    : 0;
  const std::uint64_t spans_each =
      base::divide_up(slots[attention.window].window, kernels::kSpanKeys) + 1 +
      base::divide_up(entries, kernels::kSpanKeys);
  const std::uint64_t result = attention.heads * kernels::span_result_floats(attention.width);
  grow(rotations, rows * 2 * attention.rope.frequencies.size());
  grow(span_results, grant.decode_rows() * spans_each * result);
  grow(thread_results, 2 * result);
  fit_gathering(slots[attention.window].read_layout());
}

void ScratchPlan::fit(const families::Compressor& maker) {
  if (maker.open_group) grow(pooling, rows * 2 * maker.projected_width());
  grow(made_keys, rows * maker.width);
}

void ScratchPlan::fit(const families::Indexer& indexer, Slots slots, const ComputeGrant& grant) {
  const SlotPlace& slot = slots[indexer.slot];
  if (indexer.keys) fit(*indexer.keys);
  if (slot.is_shared()) fit_gathering({slot.layout.type, indexer.width, 0});
  grow(index_queries, rows * indexer.heads * (indexer.width + 1));
  grow(most_keys, indexer.most_seen(slot.ratio));
  if (indexer.candidates) grow(most_blocks, indexer.candidates->blocks);
  grow(ratings, kRatedRows * grant.context * (indexer.candidates ? 2 : 1));
}

void ScratchPlan::fit(const families::FeedForward& network, const families::ExpertLayer& experts,
                      const families::Model& model) {
  grow(router_logits, rows * (experts.experts.size() + network.shared.size()));
  grow(expert_outputs,
       rows * (experts.top_k * std::uint64_t{network.space ? network.space->width : model.hidden} +
               network.shared.size() * model.hidden));
  grow(shared_weights, rows * network.shared.size());
  if (network.space) grow(expert_space, rows * network.space->width);
  grow(gated, wave_picks * network.width);
  grow(ups, wave_picks * network.width * (network.interleaved ? 2 : 1));
  for (const families::Expert& expert : experts.experts) {
    for (const families::StoredMatrix& part : expert.parts) {
      const bool is_down = &part == &expert.parts.back();
      make_room(is_down ? gated_inputs : inputs, part.type, part.columns,
                is_down ? wave_picks : rows);
    }
  }
  for (const families::SharedExpert& shared : network.shared) {
    grow(gated, rows * shared.width);
    grow(ups, rows * shared.width * (shared.up ? 1 : 2));
    make_room(gated_inputs, model.plan.dense[shared.down.weight].type, shared.width, rows);
  }
}

std::uint64_t ScratchPlan::bytes(std::uint64_t threads) const {
  const std::uint64_t floats = residuals + mixing + absorbed + pooling + 2 * made_keys +
                               index_queries + ratings + rotations + span_results + router_logits +
                               gated + ups + expert_outputs + shared_weights + expert_space +
                               logits + 4 * draft_stream + block_head +
                               threads * (thread_results + thread_biases);
  return floats * sizeof(float) + std::reduce(inputs.begin(), inputs.end()) +
         std::reduce(gated_inputs.begin(), gated_inputs.end()) + ring_bytes + message_bytes +
         bookkeeping_bytes + threads * (thread_page_bytes + thread_input_bytes);
}

}  // namespace larder::store
