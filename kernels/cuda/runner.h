// Runs bundles on rows of floats from the host, and brings the results back. A batch is begin(),
// any number of run(), and collect(); only the last waits. It allocates nothing after construction.
// It borrows its device, and runs on that device's thread.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/cuda/bundle.h"

namespace larder::kernels::cuda {

struct Inputs {
  const float* values = nullptr;
  std::size_t tokens = 0;
  std::size_t columns = 0;
};

struct Task {
  const std::byte* bundle = nullptr;    // on the device
  std::span<const std::uint32_t> rows;  // of the inputs
  float* results = nullptr;             // on the host: a row for each of those
};

class Runner {
 public:
  // The most that a batch may hold.
  struct Limits {
    // Makes room for a batch in which this many of `tokens` go through such bundles.
    void allow(const Bundle& bundle, std::size_t tokens, std::size_t assigned);

    std::size_t device_bytes() const;
    std::size_t table_bytes() const;

    std::size_t input_floats = 0;
    std::size_t assignments = 0;  // pairs of a token and a bundle
    std::size_t gated_floats = 0;
    std::size_t output_floats = 0;
    std::size_t return_floats = 1 << 21;  // come back at a time
  };

  // `memory` is on the device, aligned, and has limits.device_bytes().
  Runner(Device& device, const Limits& limits, std::byte* memory);

  // Gives up any batch that was not collected. The inputs must stay until this one is.
  void begin(const Inputs& inputs);

  // One launch for each stage, however many the tasks.
  void run(const Bundle& bundle, std::span<const Task> tasks);

  // Starts the results on their way, so that they travel while the host does other work.
  void close();

  void collect();

 private:
  enum class State : std::uint8_t { kIdle, kOpen, kClosed };

  struct Prepared {
    std::byte* bytes = nullptr;
    std::optional<ActivationType> type;
  };

  struct Delivery {
    float* to = nullptr;
    std::size_t floats = 0;
  };

  Products describe(const Bundle& bundle, std::span<const Task> tasks, std::size_t assignments);
  void multiply(Products products, const Inputs& inputs, Prepared& prepared);
  void fetch(std::size_t first);

  Device& device_;
  Limits limits_;
  float* floats_;
  Prepared prepared_;
  float* gated_;
  std::byte* gated_prepared_;
  float* output_;
  std::byte* table_;  // of jobs and rows
  std::byte* host_table_;
  float* returned_;

  State state_ = State::kIdle;
  Inputs inputs_;
  std::size_t table_end_ = 0;
  std::size_t assignments_ = 0;
  std::size_t output_end_ = 0;
  std::vector<Delivery> deliveries_;
};

}  // namespace larder::kernels::cuda
