#include "services/compute/blocks/pooled_attention.h"

#include <algorithm>

#include "services/compute/blocks/linear.h"
#include "services/compute/blocks/norm.h"

namespace larder::compute {

// It may change the workspace's inputs.
void PooledAttention::make_entries(const Step& step) {
  const families::CompressedAttention& a = description_;
  KeyMaker& maker = work_.key_maker;
  const Rows entries = maker.make(step, *a.compressor);
  if (a.indexer && a.indexer->keys_from_entries) {
    workspace_.inputs.set(entries);
    maker.store(step, *a.indexer->keys, maker.make(step, *a.indexer->keys));
  }
  maker.store(step, *a.compressor, entries);
}

void PooledAttention::project_groups(const Rows& mixed, const Rows& inputs, const Rows& results,
                                     const Rows& joined) {
  for (std::size_t group = 0; group < description_.groups.size(); ++group) {
    workspace_.cpu.each_row(inputs.count, inputs.width, [&](std::size_t row) {
      std::copy_n(mixed[row] + group * inputs.width, inputs.width, inputs[row]);
    });
    project_from(workspace_, inputs, description_.groups[group], results.data);
    workspace_.cpu.each_row(results.count, results.width, [&](std::size_t row) {
      std::copy_n(results[row], results.width, joined[row] + group * results.width);
    });
  }
}

KeySource PooledAttention::store_keys(const Step& step, const Rows& keys) {
  const families::CompressedAttention& a = description_;
  const KeySource window = work_.ring.open(step, workspace_.slots[a.window]);
  workspace_.cpu.threads.run(keys.count, [&](std::size_t row, std::size_t) {
    normalise(workspace_, a.key_norm, keys[row], a.width, keys[row]);
    work_.rotations.rotate(row, keys[row], 1, a.width);
    kernels::round_values(a.rounding, {keys[row], a.width});
    window.store(row, nullptr, keys[row]);
  });
  work_.ring.close(step, *window.place);
  return window;
}

// Each row looks from its block's end, as far back as the block's first row does.
KeySource PooledAttention::widened(const KeySource& window) {
  wide_window_.emplace(*window.place).window += block_rows_ - 1;
  wide_rows_.assign(window.rows.begin(), window.rows.end());
  for (StepRow& row : wide_rows_) row.position += block_rows_ - 1 - row.earlier_rows;
  return {&*wide_window_, wide_rows_};
}

void PooledAttention::keep_keys(const Step& step) {
  const Rows keys{workspace_.mixing.data(), step.rows.size(), description_.width};
  project(workspace_, {{description_.key, keys.data}});
  work_.rotations.prepare(step, description_.rope);
  store_keys(step, keys);
}

void PooledAttention::run(const Step& step, const Rows& output) {
  const families::CompressedAttention& a = description_;
  Cpu& cpu = workspace_.cpu;
  const auto [query_latents, queries, keys, mixed, group_inputs, group_results, joined] =
      workspace_.mixer_rows(store::row_widths(a), output.count);
  project(workspace_, {{a.query_down, query_latents.data}, {a.key, keys.data}});
  work_.rotations.prepare(step, a.rope);
  if (a.indexer) work_.begin_index(step, *a.indexer);
  if (a.compressor) make_entries(step);

  const KeySource window = store_keys(step, keys);
  Attending attending{.layout = window.place->read_layout(),
                      .heads = a.heads,
                      .scale = a.scale,
                      .sinks = workspace_.vector(a.sinks),
                      .keys = block_rows_ > 1 ? widened(window) : window};
  cpu.each_row(output.count, query_latents.width, [&](std::size_t row) {
    normalise(workspace_, a.query_norm, query_latents[row], query_latents.width,
              query_latents[row]);
  });
  project_from(workspace_, query_latents, a.query, queries.data);
  if (a.indexer) work_.chooser.choose(step, *a.indexer);
  if (a.entries)
    attending.more_keys = {&workspace_.slots[*a.entries], step.rows,
                           a.sparse ? work_.chooser.choices(step) : Choices{}};

  cpu.each_row(queries.count, queries.width, [&](std::size_t row) {
    for (std::size_t at = 0; a.normalises_queries && at < queries.width; at += a.width)
      cpu.kernels.rms_norm(queries[row] + at, nullptr, a.width, a.query_norm.epsilon,
                           queries[row] + at);
    work_.rotations.rotate(row, queries[row], a.heads, a.width);
  });
  work_.softmax.run(attending, queries, mixed);
  cpu.each_row(mixed.count, mixed.width, [&](std::size_t row) {
    work_.rotations.rotate_back(row, mixed[row], a.heads, a.width);
  });
  project_groups(mixed, group_inputs, group_results, joined);
  project_from(workspace_, joined, a.output, output.data);
}

}  // namespace larder::compute
