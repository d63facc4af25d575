// Takes requests from their arrival to their last token. It knows the gateway only as two calls.
// Only compute's main thread uses it, and both calls are made on that thread.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "services/compute/drafts/block_drafter.h"
#include "services/compute/drafts/head_drafter.h"
#include "services/compute/drafts/ngram_drafter.h"
#include "services/compute/drafts/speculator.h"
#include "services/compute/encoder.h"
#include "services/compute/forward_pass.h"
#include "services/compute/prefill_pace.h"
#include "services/compute/reporter.h"
#include "services/compute/sampler.h"
#include "services/compute/scheduler.h"
#include "services/compute/sequences/archive.h"
#include "services/compute/stretch/stretch.h"
#include "shared/base/options.h"
#include "shared/policy/prefetch_payoff.h"

namespace larder::compute {

class Engine {
 public:
  // False if the peer has gone.
  using Send = std::function<bool(const wire::Peer&, const wire::Message&)>;
  // Called often within a step, to pass on new messages. False gives the step up.
  using Listen = std::function<bool()>;

  struct Options {
    base::Switch prefetch = base::Switch::kAuto;
    base::Switch speculation = base::Switch::kAuto;
    std::string state_dir;          // empty: no conversation is saved
    std::uint64_t state_bytes = 0;  // the bound on those that are
    std::chrono::milliseconds state_patience = Archive::kUsualPatience;
    base::Workers workers;
  };

  // The caller holds compute's lock. `trace` may be null.
  Engine(const base::Instance& instance, const Options& options, const families::Model& model,
         Cpu& cpu, store::Client& store, policy::TraceWriter* trace, const GpuOptions& gpus,
         Send send, Listen listen);

  void admit(const wire::Peer& peer, wire::Generate generate);
  void learn(const wire::Vocabulary& vocabulary);
  void take(const wire::Peer& peer, wire::SpanInput input) {
    encoder_.take(peer, std::move(input));
  }
  void cancel(const wire::Peer& peer, wire::RequestId id);

  // Runs one decode step, or one turn of prefill; while both are wanted, each gets half the time.
  // False if there was nothing to do.
  bool work();

  // While there is no request: admits one of its own, for a saved conversation that another release
  // has computed. Any other request cancels it. False if none is left.
  bool recompute_saved();

  // Between calls of work(): looks after the workers, and moves experts to the GPUs. True while
  // some are on their way, or the loader is making room for a tower.
  bool tend_tiers();
  void report_tiers(std::vector<wire::GpuStatus>& gpus, std::vector<wire::WorkerStatus>& workers);

  // Whether leaving now would waste part of a chunk. A successor goes on with a stretch.
  bool in_chunk() const { return !chunk_.empty() && !scheduler_.is_in_stretch(); }

  std::size_t longest_request();  // in tokens so far

  wire::ComputeLoad load() const;
  const wire::WorkTimes& times() const { return forward_.times(); }

  // Before the process ends: the first for a stop, the second for a swap.
  void save_conversations();
  void stop_saving();

 private:
  using Clock = std::chrono::steady_clock;
  enum class Course { kUnderWay, kComplete, kGivenUp };

  std::optional<std::string> begin_pooling(Request& request) const;
  void save(const Request& request);
  void reopen_lost();
  bool prefetches(bool pays) const;
  bool plan_step();
  void decode();
  void encode_or_prefill();
  bool prefill();
  std::size_t unlogged_rows() const;
  void begin_chunk();
  void begin_prompts(Batch& batch);
  void advance_chunk();
  bool may_be_restored(const Request& request) const;
  bool restore_some();
  Executor& executor_of(const Batch& batch);
  bool take_turn(Batch& batch);
  Course advance(Batch& batch);
  void complete(const Batch& batch);
  void fail(const Batch& batch, const std::string& error);
  void make_way(const Batch& batch);
  void fail_row(const Batch& batch, const NotFinite& error);
  void check_in();
  void check_in(const Batch& batch);
  void take_logits(Batch& batch, std::size_t row, std::span<const float> logits);
  void bind(Request& request);
  bool sample(Request& request, std::span<const float> logits, wire::TokenId& token);
  void end_if_complete(Request& request);
  void send(Request& request, const wire::Message& message);
  void finish(Request& request, wire::Finish reason, const std::string& error = {});

  store::Client& store_;
  const families::Model& model_;
  std::size_t vocabulary_, layers_;
  policy::TraceWriter* trace_;
  Send send_;
  Listen listen_;
  PagePool pages_;
  StretchLog log_;
  std::optional<Archive> archive_;
  ForwardPass forward_;
  Stretch stretch_;
  Sampler sampler_;
  Matcher matcher_;
  Scheduler scheduler_;
  Encoder encoder_;
  PrefillPace pace_;
  Reporter reporter_;
  base::Switch prefetch_;
  policy::PrefetchPayoff payoff_;
  NgramDrafter ngrams_;
  std::optional<HeadDrafter> head_;
  std::size_t trail_floats_ = 0;  // the most that a request keeps for it
  std::optional<BlockDrafter> block_head_;
  Speculator speculator_;
  std::vector<Subject> subjects_;

  Batch step_;
  Batch& chunk_ = scheduler_.chunk();
  Batch& express_ = scheduler_.express();
  Clock::duration decode_credit_{};   // time that prefill has had, and decode not yet
  Clock::duration express_credit_{};  // and that express steps may take before the chunk's turn
  Clock::duration encoder_credit_{};  // time that prompts' rows have had, and the encoder not yet
  wire::Message token_ = wire::Token{};
  std::uint64_t hits_before_ = 0;
  std::uint64_t misses_before_ = 0;
};

}  // namespace larder::compute
