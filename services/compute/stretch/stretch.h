// Takes a stretch of prompt through the model layer by layer, so that it reads each expert
// once. The stages between two cuts run a chunk at a time, on the prefill executor; then the cut's
// experts run over all the rows. Each chunk and each pass ends in the log, from where a successor
// goes on. Only compute's main thread uses it.
#pragma once

#include "services/compute/stretch/expert_passes.h"

namespace larder::compute {

class Stretch {
 public:
  // The first of `hidden` belongs to that row of `chunk`.
  using Follow = std::function<void(const Step& chunk, std::size_t first_row, const Rows& hidden)>;

  Stretch(Resources& resources, EngineBackend& engine, Executor& executor, StretchLog& log,
          Fleet* gpus = nullptr);

  // `step` has the rows of the log's stretch, and must stay as it is. Work that the log holds for
  // them is taken up. `chunk_rows` is the prefill chunk, or at most half of it; the rows of several
  // prompts go as one chunk.
  void begin(const Step& step, std::size_t chunk_rows);
  // As Executor::advance(). The rows that `take` gets are numbered within the stretch.
  bool advance(const Follow& follow, const Executor::TakeLogits& take);
  // Once the log has no stretch: the expert cache gets its slots back.
  void release() { parking_.give_back(); }
  // Once its step is given up: a GPU gets its room back.
  void leave_gpu() {
    if (sweep_) sweep_->end();
  }

  // That can be parked, with the slots that the expert cache has now.
  std::size_t most_rows() const;
  Reach reach() const;
  // Whether a prompt has to read experts from disk, or to send them to a GPU.
  bool moves_experts() const { return uncached_bytes() > 0 || (sweep_ && sweep_->may_stream()); }
  // The most rows of a step whose experts are read in that time, as far as the cache has no slots.
  std::size_t rows_read_within(double seconds) const;

 private:
  enum class Move { kPark, kFetch };

  bool await_parking();
  void cut_into_chunks();
  std::size_t chunks() const { return starts_.size() - 1; }
  std::size_t next_chunk() const;
  void begin_passes();
  void begin_chunk();
  void end_chunk();
  void move_rows(Move move, std::size_t cut) const;
  void prefetch(const program::Cut& cut) const;
  double uncached_bytes() const;

  Resources& resources_;
  Executor& executor_;
  StretchLog& log_;
  program::Cuts cuts_;
  Parking parking_;
  std::optional<Sweep> sweep_;
  ExpertPasses passes_;

  const Step* step_ = nullptr;
  bool has_work_ = false;            // the log has, for this step
  std::vector<std::size_t> starts_;  // of each chunk, and the end
  Step chunk_;
  std::size_t first_row_ = 0;  // the chunk's, in the step
  bool in_chunk_ = false, in_passes_ = false;
  // The last leg changes no record, and a successor must give its logits anew. So it is not logged.
  std::size_t last_leg_chunks_ = 0;
};

}  // namespace larder::compute
