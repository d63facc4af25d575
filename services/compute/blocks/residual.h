// The residual stream of one step, with a block's input and result.
#pragma once

#include <optional>
#include <span>

#include "services/compute/blocks/lanes.h"
#include "services/compute/runtime/step.h"

namespace larder::compute {

class Residual {
 public:
  Residual(const families::Model& model, Workspace& workspace, std::size_t most_rows);

  // Starts a row for each of the step's tokens.
  void expand(const Step& step);

  std::size_t rows() const { return stream_.count; }
  Lanes lanes() const { return {model_, workspace_, stream_}; }

  // Makes `count` rows from `first` the workspace's inputs.
  void read(const families::Connection& junction, std::size_t first, std::size_t count);

  // Where a block puts its result, for write() to add.
  Rows branch() { return {branch_.data(), stream_.count, model_.hidden}; }

  // A junction with a convolution needs all the step's rows. Returns a row that is no longer
  // finite, if there is one.
  std::optional<std::size_t> write(const families::Connection& junction, const Step& step);

  // Drops all rows but these, which ascend.
  void keep(std::span<const std::size_t> rows);

 private:
  const families::Model& model_;
  Workspace& workspace_;
  Buffer<float> buffer_;
  Buffer<float> normed_;
  Buffer<float> branch_;
  Rows stream_;
};

}  // namespace larder::compute
