#include "services/compute/blocks/latent_attention.h"

#include <algorithm>
#include <array>

#include "kernels/activations.h"
#include "services/compute/blocks/linear.h"
#include "services/compute/blocks/norm.h"

namespace larder::compute {
namespace {

constexpr std::size_t kBatchRows = store::ScratchPlan::kLatentRows;

}  // namespace

LatentAttention::LatentAttention(const families::LatentAttention& description, MixerWork& work)
    : description_(description),
      slot_(work.workspace.slots[description.slot]),
      layout_{slot_.layout.type, slot_.value_width, description.latent_width},
      workspace_(work.workspace),
      work_(work) {}

// Each head's matrix takes the first channels of its part of `inputs`, and gives the first of its
// part of `outputs`.
void LatentAttention::multiply_heads(families::WeightId first, const Rows& inputs,
                                     const Rows& outputs) {
  const Stopwatch stopwatch(workspace_.times.dense_ns);
  const std::size_t heads = description_.heads;
  workspace_.cpu.threads.run(heads, [&](std::size_t head, std::size_t thread) {
    const kernels::Matrix weights = workspace_.store.dense(first + head);
    const kernels::ActivationType form = kernels::info(weights.type).activations;
    std::array<const std::byte*, kBatchRows> prepared{};
    for (std::size_t row = 0; row < inputs.count; ++row) {
      std::byte* place = work_.thread_inputs[thread].data() +
                         row * kernels::activation_bytes(form, weights.columns);
      workspace_.cpu.kernels.prepare(form, inputs[row] + head * inputs.width / heads,
                                     weights.columns, place);
      prepared[row] = place;
    }
    workspace_.cpu.kernels.multiply({weights, prepared.data(), inputs.count,
                                     outputs.data + head * outputs.width / heads, outputs.width});
  });
}

// For the step's rows from `first`, as many as `queries` has.
void LatentAttention::attend(const Step& step, std::size_t first, const Rows& queries,
                             const Rows& values) {
  const families::LatentAttention& a = description_;
  const Rows absorbed{work_.absorbed.data(), queries.count, a.heads * layout_.key_width};
  const Rows mixed{absorbed[absorbed.count], queries.count, a.heads * layout_.value_width};
  multiply_heads(a.first_key, queries, absorbed);
  workspace_.cpu.each_row(queries.count, queries.width, [&](std::size_t row) {
    for (std::size_t head = 0; head < a.heads; ++head) {
      std::copy_n(queries[row] + head * (a.plain_width + a.rotated_width) + a.plain_width,
                  a.rotated_width, absorbed[row] + head * layout_.key_width + a.latent_width);
    }
    work_.rotations.rotate(first + row, absorbed[row] + a.latent_width, a.heads, layout_.key_width);
  });
  const KeySource cache{&slot_, std::span(step.rows).subspan(first, queries.count),
                        a.sparse ? work_.chooser.choices(step, first) : Choices{}};
  work_.softmax.run({.layout = layout_, .heads = a.heads, .scale = a.scale, .keys = cache},
                    absorbed, mixed);
  multiply_heads(a.first_value, mixed, values);
}

void LatentAttention::run(const Step& step, const Rows& output) {
  const families::LatentAttention& a = description_;
  const auto [query_latents, queries, latents, values, gates] =
      workspace_.mixer_rows(store::row_widths(a), output.count);
  const bool low_rank = a.query_latent_width > 0;
  project(workspace_,
          {{low_rank ? a.query_down : a.query, (low_rank ? query_latents : queries).data},
           {a.latent, latents.data}});
  if (a.gate) project(workspace_, {{*a.gate, gates.data}});
  work_.rotations.prepare(step, a.rope);
  if (a.indexer) work_.begin_index(step, *a.indexer);

  const KeySource cache{&slot_, step.rows};
  workspace_.cpu.threads.run(output.count, [&](std::size_t row, std::size_t) {
    if (low_rank)
      normalise(workspace_, a.query_norm, query_latents[row], query_latents.width,
                query_latents[row]);
    normalise(workspace_, a.latent_norm, latents[row], a.latent_width, latents[row]);
    work_.rotations.rotate(row, latents[row] + a.latent_width, 1, a.rotated_width);
    cache.store(row, nullptr, latents[row]);
  });
  if (low_rank) project_from(workspace_, query_latents, a.query, queries.data);
  if (a.indexer) work_.chooser.choose(step, *a.indexer);

  for (std::size_t first = 0; first < output.count; first += kBatchRows) {
    if (first > 0) step.check_in();
    const std::size_t count = std::min(kBatchRows, output.count - first);
    attend(step, first, queries.part(first, count), values.part(first, count));
  }
  if (a.gate) {
    workspace_.cpu.each_row(gates.count, gates.width, [&](std::size_t row) {
      workspace_.cpu.kernels.activate(kernels::Gating::kSigmoid, gates[row], values[row],
                                      gates.width);
    });
  }
  project_from(workspace_, a.gate ? gates : values, a.output, output.data);
}

}  // namespace larder::compute
