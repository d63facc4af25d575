// What a compute service or a worker runs a model with. Its main thread owns it, and the pool's
// tasks may read it. The model, the CPU and the store must outlive it.
#pragma once

#include "services/compute/runtime/cpu.h"
#include "services/compute/runtime/dense_stream.h"
#include "shared/store/client.h"
#include "shared/store/compute_memory.h"

namespace larder::compute {

struct Resources {
  Resources(const families::Model& description, Cpu& processor, store::Client& client)
      : model(description),
        cpu(processor),
        store(client),
        programs(model),
        slots(store::SequenceLayout(model, store.grant().kv_type).slots),
        limits(store::limits_of(store.grant(), cpu.threads.size(), slots)),
        most_assignments(limits.rows * largest_top_k(model.plan)),
        weights(dense_weights(store)),
        dense(store, programs.main, weights, times) {}
  Resources(const Resources&) = delete;
  Resources& operator=(const Resources&) = delete;

  // The biases of one expert's matrix, or null.
  const float* bias(std::span<const families::WeightId> biases, std::size_t matrix,
                    std::size_t expert) const {
    if (biases.empty()) return nullptr;
    const kernels::Matrix& all = weights[biases[matrix]];
    assert(expert < all.rows);
    return reinterpret_cast<const float*>(all.data) + expert * all.columns;
  }

  const families::Model& model;
  Cpu& cpu;
  store::Client& store;
  const program::Programs programs;
  const std::vector<kernels::ops::SlotPlace> slots;
  const program::Limits limits;
  const std::size_t most_assignments;    // pairs of a row and an expert, in a layer
  std::vector<kernels::Matrix> weights;  // the dense ones; one that streams, only while it is held
  wire::WorkTimes times;
  DenseStream dense;

 private:
  static std::vector<kernels::Matrix> dense_weights(const store::Client& client) {
    std::vector<kernels::Matrix> all(client.weights().plan().dense.size());
    for (families::WeightId id = 0; id < all.size(); ++id) {
      if (!client.weights().layout().streams(id)) all[id] = client.dense(id);
    }
    return all;
  }
};

}  // namespace larder::compute
