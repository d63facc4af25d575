// One of a steward's models: this process holds its files, and supervises its loader and compute
// within the share of `memory` that it is given. shared/roster/words.h has the protocol.
#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>

#include "services/cli/steward/needs.h"
#include "services/cli/supervisor/held_model.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"
#include "shared/base/error.h"
#include "shared/base/local_socket.h"
#include "shared/base/settings_flags.h"
#include "shared/roster/words.h"
#include "shared/store/weight_segment.h"

namespace larder::cli {
namespace {

constexpr int kChannelDescriptor = 3;
constexpr std::chrono::milliseconds kSettlePoll{2};
// A loader that waits for a drive which hangs cannot give memory back.
constexpr std::chrono::seconds kTimeToSettle{60};

class StewardedModel : public HeldModel {
 public:
  StewardedModel(const base::LocalSocket& steward, base::Settings settings)
      : HeldModel(settings), steward_(steward), settings_(std::move(settings)) {
    const base::Sizing sizing =
        fix_context(model(), settings_.budget(), total_bytes_, host_).sizing;
    settings_.context = sizing.context;
    settings_.kv_cache = sizing.kv_cache;
    report_needs(settings_, 0);
  }

  std::vector<int> descriptors() const override {
    std::vector<int> all = HeldModel::descriptors();
    if (!is_resizing_) all.push_back(steward_.descriptor());
    return all;
  }

  [[noreturn]] void run(Claim& claim) {
    wait_readable({steward_.descriptor()}, kForever);
    settings_.memory = base::Size{take_share(settings_)};
    check(claim.instance(), settings_);
    if (!store::plan_budget(model(), settings_.budget(), host_).streamed.empty())
      streaming_bytes_ = settings_.memory->bytes;
    ::malloc_trim(0);
    // An upgrade holds for the models that are loaded after it too.
    const swap::Record whole = swap::read_record(claim.instance().whole());
    swap::Record record{.programs = whole.programs, .folder = whole.folder};
    record.programs.erase("gateway");
    Supervisor supervisor(claim, *this, {"loader", "compute"}, settings_, std::move(record), -1);
    prefetch_samples(supervisor);
    while (!supervisor.all_ready()) supervisor.step(kForever);
    if (streaming_bytes_ > 0) report_needs(settings_, streaming_bytes_);
    steward_.send(roster::words::kDone);
    while (true) {
      supervisor.step(kForever);
      const base::Settings now = present_settings(claim.instance());
      if (!needs_as_much(now.budget(), measured_)) report_needs(now, streaming_bytes_);
      if (steward_.wait({})) resize(supervisor, claim.instance(), take_share(now));
    }
  }

 private:
  static bool needs_as_much(base::BudgetOptions one, const base::BudgetOptions& other) {
    one.sizing.memory = other.sizing.memory;
    return one.sizing == other.sizing && one.threads == other.threads && one.gpus == other.gpus;
  }

  base::Settings present_settings(const base::Instance& instance) const {
    return base::with_values(settings_, swap::read_record(instance).settings);
  }

  // Which dense weights stream is settled as they load, so such a model cannot shrink.
  void report_needs(const base::Settings& settings, std::uint64_t least_bytes) {
    measured_ = settings.budget();
    needs_ = measure_needs(model(), measured_, total_bytes_, host_);
    for (std::uint64_t* level : {&needs_.least, &needs_.whole, &needs_.wanted})
      *level = std::max(*level, least_bytes);
    steward_.send(fmt::format("{}{} {} {} {}", roster::words::kNeeds, needs_.least, needs_.whole,
                              needs_.wanted, settings.context.value_or(0)));
  }

  std::uint64_t take_share(const base::Settings& settings) const {
    const std::string word = steward_.receive();
    if (!word.starts_with(roster::words::kMemory)) throw Stopped(SIGTERM);
    return best_within(model(), settings.budget(), needs_,
                       std::stoull(word.substr(roster::words::kMemory.size())), host_);
  }

  // It is a swap, which needs this process to go on supervising.
  void resize(Supervisor& supervisor, const base::Instance& instance, std::uint64_t bytes) {
    is_resizing_ = true;
    const base::Descriptor nowhere(::open("/dev/null", O_WRONLY | O_CLOEXEC));
    Child swap({.program = sibling_program("larder"),
                .is_this_program = true,
                .arguments = {"swap", "--instance=" + instance.name(),
                              "--memory=" + base::print_size({bytes})},
                .output = nowhere.get()});
    while (swap.reap()) supervisor.step(kForever);
    const base::Settings now = present_settings(instance);
    const bool is_done = now.memory == base::Size{bytes};
    if (is_done) await_arena(supervisor, instance, now);
    steward_.send(is_done ? roster::words::kDone : roster::words::kRefused);
    is_resizing_ = false;
  }

  // The loader gives memory back after the swap, as it moves experts down.
  void await_arena(Supervisor& supervisor, const base::Instance& instance,
                   const base::Settings& settings) const {
    auto segment = store::Segment::attach(instance, store::SegmentKind::kWeights);
    if (!segment || store::WeightSegment::mismatch(*segment, model())) return;
    const store::WeightSegment weights(std::move(*segment), model());
    const std::uint64_t end = weights.end_of(weights.plan_budget(settings.budget()).slots);
    const auto deadline = std::chrono::steady_clock::now() + kTimeToSettle;
    while (weights.layout().arena + weights.facts().arena_bytes > end) {
      if (std::chrono::steady_clock::now() > deadline)
        base::fail("its loader has not given memory back in {} s", kTimeToSettle.count());
      supervisor.step(kSettlePoll);
    }
  }

  const base::LocalSocket& steward_;
  base::Settings settings_;
  base::Host host_ = base::inspect_host();
  std::uint64_t total_bytes_ = store::memory_bound(settings_.sizing(), host_);
  std::uint64_t streaming_bytes_ = 0;  // its first share, if some dense weights stream
  base::BudgetOptions measured_;
  Needs needs_;
  bool is_resizing_ = false;
};

}  // namespace

void runner(base::Command command, base::Arguments arguments) {
  const std::optional<base::Settings> settings =
      base::parse_settings(std::move(command), arguments);
  if (!settings) return;
  const base::Instance instance(settings->instance);
  if (!instance.is_part() || ::fcntl(kChannelDescriptor, F_SETFD, FD_CLOEXEC) != 0)
    base::fail<base::UsageError>("only `larder serve` starts a runner");
  const base::LocalSocket steward{base::Descriptor(kChannelDescriptor)};
  ::prctl(PR_SET_NAME, "larder");  // and not "exe"
  base::start_logging("runner", settings->log_level);
  defer_stop_signals();
  try {
    Claim claim(instance);
    claim.free_segments_at_the_end();
    StewardedModel(steward, *settings).run(claim);
  } catch (const Stopped&) {
    base::log_debug("stopped");
  } catch (const std::exception& error) {
    steward.send(fmt::format("{}{:.4000}", roster::words::kFailed, error.what()));
  }
}

}  // namespace larder::cli
