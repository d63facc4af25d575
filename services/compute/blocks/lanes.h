// The ways in which a block reads the lanes of the residual stream, and writes to them.
#pragma once

#include "services/compute/runtime/workspace.h"

namespace larder::compute {

// Some rows of the stream. Each has its lanes, and then the weights that it
// carries from one junction to the next, or from reading to writing.
struct Lanes {
  std::size_t count() const { return model.stream_weights.size(); }
  std::size_t width() const { return count() * model.hidden; }
  float* lane(std::size_t row, std::size_t index) const { return rows[row] + index * model.hidden; }
  float* read_weights(std::size_t row) const { return rows[row] + width(); }
  float* write_weights(std::size_t row) const { return read_weights(row) + count(); }
  float* mixture(std::size_t row) const { return write_weights(row) + count(); }  // [from][to]

  template <typename Work>
  void each_row(const Work& work) const {
    workspace.cpu.each_row(rows.count, rows.width, work);
  }

  const families::Model& model;
  Workspace& workspace;
  Rows rows;
};

// Each fills in a block's `inputs`, norm included, and may use the workspace's.
void read_lanes(const families::PlainResidual& how, const families::Norm& norm, const Lanes& lanes,
                const Rows& inputs);
void read_lanes(const families::HyperConnection& how, const families::Norm& norm,
                const Lanes& lanes, const Rows& inputs);
void read_lanes(const families::GatedHyperConnection& how, const families::Norm& norm,
                const Lanes& lanes, const Rows& inputs);
void read_lanes(const families::AttentionResidual& how, const families::Norm& norm,
                const Lanes& lanes, const Rows& inputs);

// One row, after it was read through the same junction.
void write_lanes(const families::Connection& junction, const Lanes& lanes, std::size_t row,
                 const float* result);

}  // namespace larder::compute
