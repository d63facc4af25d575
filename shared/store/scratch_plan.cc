#include "shared/store/scratch_plan.h"

#include <algorithm>
#include <numeric>

#include "kernels/activations.h"
#include "kernels/attention.h"
#include "shared/base/units.h"
#include "shared/store/sequence_layout.h"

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

}  // namespace

std::array<std::uint64_t, 5> row_widths(const families::Attention& a) {
  const std::uint64_t heads = a.heads, kv_heads = a.kv_heads;
  return {a.gated ? heads * (a.key_width + a.value_width) : 0, heads * a.key_width,
          kv_heads * a.key_width, kv_heads * a.value_width, heads * a.value_width};
}

std::array<std::uint64_t, 7> row_widths(const families::LatentAttention& a) {
  const std::uint64_t heads = a.heads;
  const families::Indexer index = a.indexer.value_or(families::Indexer{});
  return {a.query_latent_width,
          heads * (a.plain_width + a.rotated_width),
          a.latent_width + a.rotated_width,
          heads * a.value_width,
          std::uint64_t{index.heads} * index.width,
          index.width,
          index.heads};
}

std::array<std::uint64_t, 6> row_widths(const families::DeltaNet& net) {
  return {net.channels(),       net.channels(),  net.value_channels(),
          net.value_channels(), net.value_heads, net.value_heads};
}

ScratchPlan::ScratchPlan(const families::Model& model, const ComputeGrant& grant)
    : rows(std::max(grant.prefill_chunk, grant.decode_rows())),
      logit_rows(std::min(rows, std::max<std::uint64_t>(grant.decode_rows(), kLeastLogitRows))),
      stream(rows * model.hidden),
      decode_stream(grant.decode_rows() * model.hidden),
      logits(logit_rows * model.vocabulary) {
  for (const families::DenseWeight& weight : model.plan.dense) {
    if (weight.use != families::DenseUse::kNumbers)
      make_room(inputs, weight.type, weight.columns(), rows);
  }
  for (const families::ExpertLayer& layer : model.plan.layers) {
    grow(picks, rows * layer.picks);
    grow(wave_picks, std::max<std::uint64_t>(rows, grant.decode_rows() * layer.picks));
    grow(router_logits, rows * layer.experts.size());
  }
  const bool shares = std::ranges::any_of(
      model.layers, [](const auto& layer) { return layer.feed_forward.shared.has_value(); });
  expert_outputs = (picks + (shares ? rows : 0)) * model.hidden;
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    const auto fit_mixer = [&](const auto& mixer) {
      const auto widths = row_widths(mixer);
      grow(mixing, rows * std::reduce(widths.begin(), widths.end()));
      fit(mixer, grant);
    };
    std::visit(fit_mixer, model.layers[i].mixer);
    fit(model.layers[i].feed_forward, model.plan.layers[i], model.plan);
  }
  bookkeeping_bytes = 64 * (2 * rows + picks) + 128 * std::uint64_t{grant.sequence_pages} +
                      16 * (model.vocabulary + std::uint64_t{grant.context} * grant.parallel) +
                      4 * most_keys * (rows + grant.decode_rows());
}

void ScratchPlan::fit(const families::Attention& attention, const ComputeGrant& grant) {
  const std::uint64_t result = kernels::span_result_floats(attention.value_width);
  grow(rotations, rows * 2 * attention.rope.frequencies.size());
  grow(span_results, decode_spans(grant) * attention.heads * result);
  grow(thread_results, (kTileRows + 1) * attention.heads / attention.kv_heads * result);
  if (!attention.ring) return;
  const std::uint64_t pages =
      rows / kernels::kPageKeys + grant.parallel * (ring_pages(*attention.window) + 1);
  grow(ring_bytes,
       pages * attention.kv_heads * kernels::page_bytes(head_layout(attention, grant.kv_type)));
}

void ScratchPlan::fit(const families::LatentAttention& attention, const ComputeGrant& grant) {
  const kernels::HeadLayout layout = head_layout(attention, grant.kv_type);
  const std::uint64_t result = attention.heads * kernels::span_result_floats(layout.value_width);
  const std::uint64_t spans_each =
      base::divide_up(attention.most_keys.value_or(grant.context), kernels::kSpanKeys);
  grow(rotations, rows * attention.rotated_width);
  grow(absorbed,
       std::min(rows, kLatentRows) * attention.heads * (layout.key_width + layout.value_width));
  grow(span_results, std::min(decode_spans(grant), grant.decode_rows() * spans_each) * result);
  grow(thread_results, 2 * result);
  grow(thread_page_bytes, kernels::kSpanKeys / kernels::kPageKeys * kernels::page_bytes(layout));
  grow(thread_input_bytes,
       kLatentRows *
           kernels::activation_bytes(kernels::ActivationType::kF32,
                                     std::max(attention.latent_width, attention.plain_width)));
  grow(most_keys, attention.most_keys.value_or(0));
  if (attention.indexer) ratings = kRatedRows * grant.context;
}

void ScratchPlan::fit(const families::FeedForward& network, const families::ExpertLayer& experts,
                      const families::LoadPlan& plan) {
  grow(gated, wave_picks * network.width);
  grow(ups, wave_picks * network.width * (network.interleaved ? 2 : 1));
  for (const families::Expert& expert : experts.experts) {
    for (const families::StoredMatrix& part : expert.parts) {
      const bool is_down = &part == &expert.parts.back();
      make_room(is_down ? gated_inputs : inputs, part.type, part.columns,
                is_down ? wave_picks : rows);
    }
  }
  if (!network.shared) return;
  grow(gated, rows * network.shared->width);
  grow(ups, rows * network.shared->width);
  make_room(gated_inputs, plan.dense[network.shared->down.weight].type, network.shared->width,
            rows);
}

std::uint64_t ScratchPlan::bytes(std::uint64_t threads) const {
  const std::uint64_t floats = 3 * (stream + decode_stream) + mixing + absorbed + ratings +
                               rotations + span_results + router_logits + gated + ups +
                               expert_outputs + logits + threads * thread_results;
  return floats * sizeof(float) + std::reduce(inputs.begin(), inputs.end()) +
         std::reduce(gated_inputs.begin(), gated_inputs.end()) + ring_bytes + bookkeeping_bytes +
         threads * (thread_page_bytes + thread_input_bytes);
}

}  // namespace larder::store
