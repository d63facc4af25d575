// Consecutive stages of a decode step as one job, in which the task that finishes some channels of
// a matmul runs the row ops on them. That leaves less to one thread, and saves barriers. The caller
// sees to it that the stages may overlap (program::overlapping_stages).
#pragma once

#include "services/compute/backends/cpu_backend.h"

namespace larder::compute {

// A matmul of one matrix, and row ops that treat each of its channels by itself.
bool is_elementwise(const ops::MatMul& op, const program::Stage& rows, const ops::Frame& frame);
void multiply_and_finish(Cpu& cpu, const ops::MatMul& op, const program::Stage& rows,
                         const ops::Frame& frame, Activations& inputs);

// A matmul for queries, keys and values, row ops that treat each head by itself, and attention.
// That starts on a KV head as soon as its own queries, keys and values are there.
class FusedAttention {
 public:
  // Empty unless the first three stages are of that kind.
  static std::optional<FusedAttention> match(std::span<const program::Stage> stages,
                                             const ops::Frame& frame);

  // `outputs` is as run_on() takes it for Attend.
  void run(Cpu& cpu, const Job& job, Activations& inputs, Activations* outputs) const;

 private:
  bool is_kv(const ops::Value& value) const {
    return value.buffer == append_->keys.buffer || value.buffer == append_->values.buffer;
  }
  std::uint32_t heads_of(const ops::Value& value) const {
    return is_kv(value) ? kv_heads_ : attend_->heads;
  }
  bool divides_by_head(const ops::Frame& frame) const;
  void finish_head(const ops::Frame& frame, bool of_kv, std::uint32_t head) const;

  const ops::MatMul* matmul_ = nullptr;
  std::span<const ops::Op> row_ops_;
  const ops::AppendKv* append_ = nullptr;
  const ops::Attend* attend_ = nullptr;
  ops::BufferId workspace_ = 0;  // attention's
  std::uint32_t kv_heads_ = 0;
};

}  // namespace larder::compute
