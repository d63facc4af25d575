// One span on its way through a tower, a turn at a time. It owns all that this takes but the
// weights. Only compute's main thread uses it.
#pragma once

#include "services/compute/backends/cpu_backend.h"
#include "services/compute/towers/first_rows.h"
#include "services/compute/towers/tower_weights.h"

namespace larder::compute {

// A tower, ready to run. The description and the CPU must outlive it.
struct RunnableTower {
  RunnableTower(const families::Tower& tower, const Cpu& cpu, bool weights_stay)
      : description(tower),
        memory(tower, cpu.threads.size()),
        weights(tower, memory, cpu.kernels, weights_stay) {}
  RunnableTower(const RunnableTower&) = delete;
  RunnableTower& operator=(const RunnableTower&) = delete;

  // Why the span is not one of its own, if it is not.
  std::optional<std::string> refusal(const wire::Span& span) const;

  const families::Tower& description;
  store::TowerMemory memory;
  TowerWeights weights;
};

class Encoding {
 public:
  // The tower must not refuse the span. Throws an Error for an input that is not the span's.
  Encoding(RunnableTower& tower, Cpu& cpu, const wire::Span& span, std::string input);
  Encoding(const Encoding&) = delete;
  Encoding& operator=(const Encoding&) = delete;
  ~Encoding() { tower_.weights.end_span(); }

  // Works for about a tenth of a second, and returns whether all is done. Throws an Error if the
  // weights cannot be read, or give a number that is not finite.
  bool advance();
  double share_done() const;
  std::vector<float> take_embeddings() { return std::move(embeddings_); }

 private:
  const program::TowerPass& pass() const { return program_.passes[pass_]; }
  std::size_t pass_rows() const;
  bool is_class_row(std::size_t row) const { return row + pass().class_rows >= pass_rows(); }
  kernels::ops::Axes place_of(std::size_t row) const;  // in the grid
  void begin_pass();
  void pad_rows();
  void delimit(const families::Delimiters& delimiters);
  void run_tile(std::size_t first, std::size_t count);
  void feed(std::size_t row, std::span<float> input, std::span<float> spare) const;
  void add_position_to(std::size_t row, std::span<float> output, std::span<float> spare) const;

  RunnableTower& tower_;
  const program::TowerProgram& program_;
  Cpu& cpu_;
  wire::WorkTimes times_;
  CpuBackend backend_{cpu_, times_};
  wire::Span span_;
  std::string input_;
  std::optional<Patcher> patcher_;
  media::Size grid_;  // in patches
  ops::AxesList axes_;
  program::Limits limits_;
  Buffer<std::byte> scratch_, cache_;
  std::vector<std::byte*> pages_;
  Buffer<float> rows_;  // between two passes
  std::vector<float> embeddings_, spares_;

  std::size_t pass_ = 0, done_rows_ = 0, tile_rows_ = 0;
  std::span<const kernels::Matrix> weights_;
  std::vector<ops::Place> places_;
  Step step_{.check_in = [] {}};
};

}  // namespace larder::compute
