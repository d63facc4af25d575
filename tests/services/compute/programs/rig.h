// Runs a toy's program over the same steps by the reference alone, or on the real back ends.
#pragma once

#include <map>
#include <set>
#include <thread>

#include "services/compute/gpu/fleet.h"
#include "services/compute/runtime/executor.h"
#include "tests/services/compute/programs/toy.h"
#include "tests/support/scratch_model.h"

namespace larder::compute {

struct Schedule {
  std::vector<std::uint32_t> starts;  // each sequence's position; before it, its caches are random
  std::vector<std::vector<std::uint32_t>> steps;  // how many rows each sequence has in each
  base::KvType kv_type = base::KvType::kF16;
  std::vector<kernels::Dials> dials;  // of the first sequences
  // A sequence's rows in a step are one span, with three axes. Every other row has an embedding.
  bool has_spans = false;
};

struct Outcome {
  using Parts = std::map<std::string, std::vector<std::uint32_t>>;  // bits, by name

  Parts kept;    // logits, pages and states, which do not depend on the steps
  Parts values;  // other snapshots and, if the program gives no logits, all that each stage wrote
  std::set<std::string> with_nans;  // of those

  // With GPUs.
  std::set<std::string> left_to_host;  // the names of ops, if the program gives no logits
  std::vector<wire::GpuStatus> gpus;
  std::vector<wire::GpuCounts> counts;  // of each step
};

// The names of the parts that differ, or that only one of them has.
std::set<std::string> differences(const Outcome::Parts& left, const Outcome::Parts& right);

std::uint32_t token_at(std::size_t sequence, std::uint32_t position);
std::string logits_name(std::size_t sequence, std::uint32_t position);

// Two rows in three want logits. Whatever a sequence has not written of its caches is NaN.
using RunStep = std::function<void(const Step&, const Executor::TakeLogits&, Outcome&)>;
Outcome play(const Toy& toy, const Schedule& schedule, const RunStep& run_step);

// Op by op on whole steps, with no tiles, no dropped rows and no memory that buffers share.
Outcome run_reference(const Toy& toy, const program::Program& program, const Schedule& schedule);

// Serves a toy's weights from a file, with room for three experts of each size.
class LoaderThread {
 public:
  explicit LoaderThread(Toy& toy, base::KvType kv_type = base::KvType::kF16);

  store::Client& client() { return *client_; }

 private:
  larder::test::ScratchModel scratch_{{}};  // for its private instance
  std::optional<store::WeightStore> weights_;
  std::jthread thread_;
  std::optional<store::Client> client_;
};

struct Machine {
  const kernels::Kernels& kernels = kernels::select_kernels("");
  std::size_t threads = 3;
  std::size_t decode_rows = 4;     // sets how attention is divided, and the size of a wave
  LoaderThread* loader = nullptr;  // for the engine's back end
  GpuOptions gpus;                 // which need the loader
  std::function<void()> check_in;  // with those
  std::function<void(Fleet&, std::size_t step)> before_step;  // once experts have been promoted
};

// CUDA's devices are those that the shim plays. Vulkan's is the machine's first, under the
// validation layer; if there is none, it has no cards.
GpuOptions gpus_of(gpu::Backend backend, std::size_t bytes = 16 << 20);

// Layer by layer, in chunks of `chunk_rows`, with attention a few rows at a time. Each step has one
// sequence. Every third pass is left half added, and a successor takes over from the log.
Outcome run_stretches(Toy& toy, const Schedule& schedule, std::size_t chunk_rows,
                      const GpuOptions& gpus = {});

// Through an Executor. Each buffer and workspace is NaN as its life begins. A step that is
// abandoned is run again.
Outcome run_backends(const Toy& toy, const program::Program& program, const Schedule& schedule,
                     const Machine& machine);

}  // namespace larder::compute
