#include "services/compute/blocks/residual.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "kernels/reference/decode.h"
#include "services/compute/blocks/convolution.h"
#include "services/compute/blocks/norm.h"

namespace larder::compute {

Residual::Residual(const families::Model& model, Workspace& workspace, std::size_t most_rows)
    : model_(model),
      workspace_(workspace),
      buffer_(most_rows * store::stream_width(model)),
      normed_(most_rows * model.hidden),
      branch_(most_rows * model.hidden),
      stream_{buffer_.data(), 0, store::stream_width(model)} {}

void Residual::expand(const Step& step) {
  stream_.count = step.rows.size();
  const kernels::Matrix table = workspace_.store.dense(model_.embedding);
  const Lanes all = lanes();
  workspace_.cpu.threads.run(stream_.count, [&](std::size_t row, std::size_t) {
    const std::span values(stream_[row], model_.hidden);
    kernels::decode_row(table, step.rows[row].token, values);
    for (float& value : values) value *= model_.embedding_scale;
    if (model_.embedding_norm)
      normalise(workspace_, *model_.embedding_norm, values.data(), values.size(), values.data());
    for (std::size_t lane = 1; lane < all.count(); ++lane)
      std::ranges::copy(values, all.lane(row, lane));
    std::ranges::copy(model_.stream_weights, all.read_weights(row));
  });
}

void Residual::read(const families::Connection& junction, std::size_t first, std::size_t count) {
  const Rows inputs{normed_.data(), count, model_.hidden};
  const Lanes some{model_, workspace_, stream_.part(first, count)};
  std::visit([&](const auto& how) { read_lanes(how, junction.norm, some, inputs); },
             junction.streams);
  workspace_.inputs.set(inputs);
}

// The block's inputs have been used, so a convolution's result can take their place.
std::optional<std::size_t> Residual::write(const families::Connection& junction, const Step& step) {
  const Rows results = branch();
  const Rows added =
      junction.convolution ? Rows{normed_.data(), results.count, results.width} : results;
  const Lanes all = lanes();
  std::atomic<std::size_t> broken_row = stream_.count;
  all.each_row([&](std::size_t row) {
    if (junction.convolution)
      convolve_and_add(workspace_, *junction.convolution, step, results, row, added[row]);
    write_lanes(junction, all, row, added[row]);
    if (std::isnan(workspace_.cpu.kernels.largest(stream_[row], model_.hidden))) broken_row = row;
  });
  return broken_row < stream_.count ? std::optional(broken_row.load()) : std::nullopt;
}

void Residual::keep(std::span<const std::size_t> rows) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::memmove(stream_[i], stream_[rows[i]], stream_.width * sizeof(float));
  }
  stream_.count = rows.size();
}

}  // namespace larder::compute
