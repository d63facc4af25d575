// What the GPUs need to know of the model and of the weight segment.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "kernels/cuda/runner.h"

namespace larder::compute::gpu {

namespace cuda = kernels::cuda;

using ExpertId = std::uint32_t;  // counted through all layers

inline constexpr std::size_t kMostTogether = 4;  // dense weights in one batch

struct Plan {
  // `expert` stands for all of the layer's: it gives the types, the shapes and the file's layout.
  void add_layer(const cuda::Network& expert, std::size_t experts, std::size_t top_k);
  void add_layer_for_cpu(std::size_t experts);
  // Those added first get VRAM first. Returns its number. The caller knows how many results come
  // at once, and raises limits.output_floats to that.
  std::size_t add_dense(const cuda::Network& network);

  const cuda::Bundle& bundle_of(ExpertId id) const { return bundles[*kinds[id]]; }

  std::size_t tokens = 0;                           // in a step; set it first
  std::vector<cuda::Bundle> bundles;                // one of each kind
  std::vector<std::optional<std::uint16_t>> kinds;  // for each expert that a GPU can take
  std::vector<cuda::Network> dense;
  std::vector<std::uint16_t> dense_kinds;
  std::vector<kernels::WeightType> types;
  cuda::Runner::Limits limits;
  std::size_t landing_bytes = 0;
  std::size_t staged_bytes = 0;  // of the largest routed expert

 private:
  std::uint16_t add_kind(const cuda::Network& network);
};

class Source {
 public:
  virtual ~Source() = default;

  virtual float heat(ExpertId id) const = 0;  // long-run uses per token
  virtual bool is_in_ram(ExpertId id) const = 0;

  // Keeps it where it is in RAM, until let_go(). False if it is not there.
  virtual bool hold(ExpertId id) = 0;
  virtual void let_go(ExpertId id) = 0;
  virtual cuda::Network expert(ExpertId id) const = 0;  // one that is held or leased

  virtual void set_in_vram(ExpertId id, bool in_vram) = 0;

  // The rest are called from any thread.

  // Waits until no earlier process has VRAM, and the weights' memory is final. Returns that memory.
  virtual std::span<const std::byte> await_weights(const std::stop_token& stop) = 0;
  virtual void inform(const std::string& line) = 0;
  virtual void warn(const std::string& line) = 0;
};

}  // namespace larder::compute::gpu
