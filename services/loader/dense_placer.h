// Puts one batch of a dense weight into the segment, in the type that the load plan gives it and in
// its best layout, and keeps a checksum of the bytes that it wrote. Threads may place different
// batches at once.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/kernels.h"
#include "shared/families/identity.h"
#include "shared/store/weight_segment.h"

namespace larder::loader {

class DensePlacer {
 public:
  // `threads` share the work of quantizing.
  DensePlacer(const store::WeightSegment& weights, const kernels::Kernels& kernels,
              std::size_t threads = 1);

  // They are numbered as families::dense_batches() lists them.
  std::size_t batches() const { return batches_.size(); }
  const families::DenseWeight& weight_of(std::size_t batch) const;
  families::StoredMatrix stored(std::size_t batch) const;

  // `rows` are the batch as its file has it. One that streams has no place.
  void place(std::size_t batch, const kernels::Matrix& rows) const;

  // Whether the segment still has what place() wrote.
  bool is_intact(std::size_t batch) const;

 private:
  kernels::Matrix target_of(std::size_t batch) const;
  std::uint64_t sum(std::size_t batch) const;
  void write(std::size_t batch, const kernels::Matrix& rows) const;
  void convert(const kernels::Matrix& rows, const kernels::Matrix& target) const;
  void lay_out(const kernels::Matrix& rows, const kernels::Matrix& target) const;

  const store::WeightSegment& weights_;
  const kernels::Kernels& kernels_;
  std::size_t threads_;
  std::vector<families::DenseBatch> batches_;
  std::span<std::uint64_t> sums_;
};

}  // namespace larder::loader
