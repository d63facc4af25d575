// Each query against the keys and values in its sequence's pages.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "services/compute/blocks/key_source.h"
#include "services/compute/runtime/workspace.h"

namespace larder::compute {

// One softmax for each query head.
struct Attending {
  kernels::HeadLayout layout;  // as it is read
  std::size_t heads = 0;
  float scale = 0;
  const float* sinks = nullptr;  // for each query head
  KeySource keys;
  std::optional<KeySource> more_keys;  // of one shared head, as the first are
  const families::RelativeBias* bias = nullptr;
  Rows bias_mixtures;
};

class SoftmaxAttention {
 public:
  SoftmaxAttention(Workspace& workspace, std::span<Buffer<std::byte>> thread_pages);

  void run(const Attending& attending, const Rows& queries, const Rows& output);

 private:
  struct Job;

  void split_by_span(const Job& job);
  void split_by_rows(const Job& job);

  Workspace& workspace_;
  std::vector<std::size_t> first_results_;  // for each row, and the end
  std::vector<Buffer<float>> thread_results_;
  std::vector<Buffer<float>> thread_biases_;
  std::span<Buffer<std::byte>> thread_pages_;
};

}  // namespace larder::compute
