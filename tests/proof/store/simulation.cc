#include "tests/proof/store/simulation.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "services/loader/expert_cache.h"
#include "shared/base/error.h"
#include "shared/base/read_file.h"
#include "shared/store/client.h"
#include "tests/proof/store/disk.h"
#include "tests/proof/store/machine.h"

namespace larder::proof {
namespace {

using store::Placement;
using Ids = std::vector<std::uint32_t>;

// Few experts, so that clients and the loader often meet at one. Two size classes, and the
// second is repacked when it has a slot to spare.
constexpr test::LayerShape kRouted{.experts = 4, .top_k = 2, .width = 1};
constexpr test::LayerShape kRoutedBesideLoan{.experts = 8, .top_k = 2, .width = 1};
constexpr test::LayerShape kLarger{
    .experts = 2, .top_k = 1, .width = 32, .type = kernels::WeightType::kQ8_0};
constexpr std::uint32_t kMostSlots = 3;
constexpr std::uint32_t kUnlentSlots = 4;
constexpr std::size_t kRecordBytes = 20'000;  // one fits a slot of the first class
constexpr std::uint32_t kMostClients = 3;
constexpr std::uint32_t kLeases = 4;  // of each client
constexpr int kMostTimeouts = 3;      // in a row, with no lease getting on in between
constexpr std::chrono::milliseconds kAnyTime{1};

class Run {
 public:
  Run(const test::ScratchModel& scratch, std::string_view file, const Scenario& scenario,
      bool lends)
      : scratch_(scratch),
        lends_(lends),
        flaw_(scenario.flaw),
        scheduler_(scenario.seed, scenario.kills),
        machine_(scheduler_),
        slots_((lends ? kUnlentSlots : 0) + 1 + scheduler_.draw(kMostSlots)),
        weights_(store::WeightStore::create(scratch.instance, scratch.model,
                                            {.slots = {slots_, 1 + 2 * scheduler_.draw(2)}})),
        invariants_(weights_, file),
        disk_(scheduler_, invariants_, file, flaw_ == Flaw::kPublishesBeforeTheBytes) {
    weights_.facts().dense_ready = true;
    if (scheduler_.draw(3) == 0) disk_.fail_reads(scheduler_.draw(20), 1 + scheduler_.draw(16));
    machine_.segments = {weights_.segment().bytes(), weights_.bookkeeping().bytes()};
    machine_.tamper = [this](Access& access) { tamper(access); };
    machine_.after_write = [this] { report(invariants_.check()); };
    machine_.delivers = [this](const wire::Message& message) {
      if (flaw_ == Flaw::kUnpinsSilently && std::holds_alternative<wire::Wake>(message)) {
        return false;
      }
      return loader_listens_ || scheduler_.draw(2) == 0;  // else it went to the dead one
    };
  }

  Outcome finish() {
    spawn_loader();
    for (std::uint32_t i = scheduler_.draw(kMostClients); i < kMostClients; ++i) {
      spawn_client([this](store::Client& client) { use_layers(client); });
    }
    if (lends_) spawn_client([this](store::Client& client) { borrow(client); }, true);
    run_clients("no progress");
    for (int i = 0; i < kMostTimeouts; ++i) {
      scheduler_.pass_time();
      scheduler_.run();
    }
    report(invariants_.check_at_rest());
    const std::uint64_t steps = scheduler_.steps();
    spawn_client([this](store::Client& client) { fill_every_slot(client); });
    run_clients("a slot is leaked");
    over_ = true;
    scheduler_.kill_all();
    return {scheduler_.failure(), steps, scheduler_.deaths()};
  }

 private:
  enum class Phase { kAdopting, kReceiving, kOther };  // the loader's

  void report(const Invariants::Breach& breach) {
    if (breach) scheduler_.fail(*breach);
  }

  void run_clients(const std::string& stall) {
    for (scheduler_.run(); clients_ > 0 && scheduler_.failure().empty(); scheduler_.run()) {
      if (++timeouts_ > kMostTimeouts) scheduler_.fail(stall);
      // Only a death or a failed read may leave anything for a timeout to find.
      if (scheduler_.deaths() == 0 && !read_failed_) scheduler_.fail(stall + " until a timeout");
      scheduler_.pass_time();
    }
  }

  void spawn_client(const std::function<void(store::Client&)>& work, bool always_respawns = false) {
    ++clients_;
    scheduler_.spawn(Role::kClient, [this, work, always_respawns] {
      store::Client client(scratch_.instance, scratch_.model);
      work(client);
      --clients_;
      if (scheduler_.killed() && !over_ && (always_respawns || scheduler_.draw(2) == 0))
        spawn_client(work, always_respawns);
    });
  }

  void use_layers(store::Client& client) {
    for (std::uint32_t i = 0; i < kLeases && !scheduler_.killed(); ++i) {
      const std::uint32_t layer = scheduler_.draw(3) == 0 ? 1 : 0;
      const std::uint32_t count = scratch_.model.plan.layers[layer].experts.size();
      const std::set<std::uint32_t> routed{scheduler_.draw(count), scheduler_.draw(count)};
      const auto use = scheduler_.draw(4) == 0 ? store::Use::kStream : store::Use::kDecode;
      try {
        store::Client::Lease lease(client, layer, Ids(routed.begin(), routed.end()), use);
        if (layer == 0 && scheduler_.draw(2) == 0)
          client.prefetch(scheduler_.draw(2), Ids{1, 0}, use);
        while (!lease.done() && !scheduler_.killed()) use_wave(lease, layer);
      } catch (const base::Error&) {
        read_failed_ = true;
        timeouts_ = 0;
      }
    }
  }

  // A successor goes on with the loan that it finds, if that was filled.
  void borrow(store::Client& client) {
    store::Loan& loan = client.loan();
    store::Signal& arrivals = weights_.header().arrivals;
    for (; loans_left_ > 0; --loans_left_) {
      if (filled_loan_ == 0 || loan.id() != filled_loan_) {
        loan.ask(1 + scheduler_.draw(loan.most_records(kRecordBytes)), kRecordBytes);
        for (auto seen = arrivals.count(); !scheduler_.killed() && !loan.wait({});
             seen = arrivals.count()) {
          arrivals.wait(seen, kAnyTime);
        }
        timeouts_ = 0;
        const std::uint64_t id = loan.id();
        const auto pieces = loan.pieces();
        if (scheduler_.killed()) return;
        for (std::uint8_t mark = 0; const auto piece : pieces)
          std::memset(piece.data(), ++mark, piece.size());
        filled_loan_ = id;
      }
      use_layers(client);
      const auto pieces = loan.pieces();
      if (scheduler_.killed()) return;
      const auto is_marked = [mark = std::uint8_t{}](std::span<std::byte> piece) mutable {
        return std::ranges::count(piece, std::byte{++mark}) == std::ssize(piece);
      };
      if (pieces.empty() || !std::ranges::all_of(pieces, is_marked))
        scheduler_.fail("a loan has lost its bytes");
    }
    loan.give_back();
  }

  // As RamTier does.
  void use_wave(store::Client::Lease& lease, std::uint32_t layer) {
    const auto ready = lease.ready(kAnyTime, families::kDown);
    if (ready.empty()) return;
    const Ids wave(ready.begin(), ready.begin() + 1 + scheduler_.draw(ready.size()));
    for (const std::uint32_t expert : wave) {
      use_part(lease, layer, expert, families::kGate);
      use_part(lease, layer, expert, families::kUp);
    }
    for (std::size_t left = wave.size(); left > 0 && !scheduler_.killed();) {
      const auto whole = lease.whole(wave, kAnyTime);
      if (whole.empty()) continue;
      for (const std::uint32_t expert : whole) use_part(lease, layer, expert, families::kDown);
      left -= whole.size();
      timeouts_ = 0;
      lease.release(whole);
    }
  }

  void use_part(const store::Client::Lease& lease, std::uint32_t layer, std::uint32_t expert,
                std::size_t part) {
    const kernels::Matrix matrix = lease.part(expert, part);
    scheduler_.step();
    const auto& parts = scratch_.model.plan.layers[layer].experts[expert].parts;
    if (!scheduler_.killed() && !invariants_.is_in_file(matrix, parts[part].range)) {
      scheduler_.fail("a client computes on wrong bytes");
    }
  }

  // It ends only if the loader can still hand out every slot at once.
  void fill_every_slot(store::Client& client) {
    disk_.fail_reads(0, 0);
    Ids experts(slots_);
    std::iota(experts.begin(), experts.end(), 0);
    store::Client::Lease lease(client, 0, experts, store::Use::kDecode);
    store::Signal& arrivals = weights_.header().arrivals;
    while (!scheduler_.killed()) {
      const std::uint32_t seen = arrivals.count();
      if (lease.ready(kAnyTime).size() == slots_) return;
      arrivals.wait(seen, kAnyTime);
    }
  }

  void spawn_loader() {
    scheduler_.spawn(Role::kLoader, [this] {
      if (flaw_ != Flaw::kSuccessorSkipsTheFence) {
        scheduler_.wait_until([this] { return disk_.drained(); }, false);
      }
      if (!scheduler_.killed()) serve();
      loader_listens_ = false;
      machine_.inbox.clear();
      if (!over_) spawn_loader();
    });
  }

  // As services/loader/service.cc does.
  void serve() {
    store::WeightHeader& header = weights_.header();
    loader::Drives drives(weights_.files(), disk_.make_reader(), true, weights_.bytes_read());
    loader_listens_ = true;
    phase_ = Phase::kAdopting;
    const std::uint32_t lost = flaw_ == Flaw::kLosesASlot && slots_ > 1 ? 1 : 0;
    header.slots[0] -= lost;
    loader::ExpertCache cache(weights_, drives);
    header.slots[0] += lost;
    phase_ = Phase::kOther;
    if (flaw_ != Flaw::kSuccessorKeepsTheEpoch) ++header.loader_epoch;
    header.arrivals.raise();

    const auto has_news = [this] { return !machine_.inbox.empty() || disk_.has_results(); };
    for (bool tick = true; !scheduler_.killed(); tick = !has_news()) {
      if (tick && flaw_ != Flaw::kDeadClientsKeepPins) drop_claims_of_dead_clients();
      phase_ = Phase::kReceiving;
      while (!machine_.inbox.empty()) {
        const wire::Message message = std::move(machine_.inbox.front());
        machine_.inbox.pop_front();
        cache.receive(message);
      }
      phase_ = Phase::kOther;
      if (!cache.advance()) scheduler_.wait_until(has_news, true);
    }
  }

  void drop_claims_of_dead_clients() {
    store::Directory directory = weights_.directory();
    for (store::ClientId client = 0; client < store::kMaxClients; ++client) {
      if (!directory.has_claims(client)) continue;
      const auto path = store::client_lock_path(scratch_.instance, client);
      if (const auto lock = base::FileLock::try_take(path)) directory.drop_claims(client);
    }
  }

  // Makes the loader's real code behave as if it had the flaw.
  void tamper(Access& access) {
    if (flaw_ == Flaw::kNone || scheduler_.running()->role != Role::kLoader) return;
    if (flaw_ == Flaw::kSuccessorForgetsTheLoan && phase_ == Phase::kAdopting &&
        access.address >= weights_.loan_table() &&
        access.address <
            weights_.loan_table() + store::LoanTable::bytes(weights_.experts().size())) {
      access.seen = 0;
    }
    for (const store::DirectoryEntry& entry : invariants_.entries()) {
      if (access.address == &entry.placement) tamper_with_word(access);
      if (access.address == &entry.pins && flaw_ == Flaw::kEvictsWithoutLookingAtPins && marked_) {
        access.seen = 0;
      }
    }
  }

  void tamper_with_word(Access& access) {
    auto before = std::bit_cast<Placement>(access.seen);
    const auto after = std::bit_cast<Placement>(access.left);
    if (access.writes) {
      marked_ = after.evicting;
      if ((flaw_ == Flaw::kEvictsWithoutMark && after.evicting) ||
          (flaw_ == Flaw::kEvictionLeavesTheWord && !after.placed) ||
          (flaw_ == Flaw::kSuccessorKeepsMarks && phase_ == Phase::kAdopting)) {
        access.left = access.seen;
      }
    } else if (flaw_ == Flaw::kOverlooksLoadedParts && phase_ == Phase::kReceiving) {
      before.ready_ranges = 0;
      access.seen = std::bit_cast<std::uint64_t>(before);
    }
  }

  const test::ScratchModel& scratch_;
  bool lends_;
  Flaw flaw_;
  Scheduler scheduler_;
  Machine machine_;
  std::uint32_t slots_;  // of the routed layer; the other has one or three
  store::WeightStore weights_;
  Invariants invariants_;
  Disk disk_;

  int clients_ = 0;
  int timeouts_ = 0;
  int loans_left_ = 2;
  std::uint64_t filled_loan_ = 0;
  bool read_failed_ = false;
  bool over_ = false;
  bool loader_listens_ = true;
  Phase phase_ = Phase::kOther;
  bool marked_ = false;
};

}  // namespace

Simulator::Simulator(bool lends)
    : lends_(lends), scratch_({lends ? kRoutedBesideLoan : kRouted, kLarger}) {
  scratch_.write_file();
  file_ = base::read_file(scratch_.model.plan.files[0].path);
}

Outcome Simulator::run(const Scenario& scenario) const {
  return Run(scratch_, file_, scenario, lends_).finish();
}

}  // namespace larder::proof
