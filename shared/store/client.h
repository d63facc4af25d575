// Compute's side of the weight segment: it pins experts and asks the loader for the missing ones. A
// compute service or a worker owns one. One thread uses it, but any may call grant(), dense(),
// weights() and is_alone().
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "kernels/matrix.h"
#include "shared/base/file_lock.h"
#include "shared/store/loan.h"
#include "shared/store/weight_store.h"
#include "shared/wire/socket.h"

namespace larder::store {

enum class Use {
  kDecode,  // updates the eviction policy, and may evict any expert
  kStream,  // prefill: reuses a few slots, so that hot experts stay
};

// Waits until a loader has this model's dense weights in place.
WeightSegment wait_for_weights(const base::Instance& instance, const families::Model& model);

class Client {
 public:
  // What to do about bookkeeping of another version: wait for a new loader that is known to be on
  // its way, or make the running one start again.
  enum class OtherBooks { kAwait, kRetire };

  // Waits until a loader keeps books that this program can use.
  Client(const base::Instance& instance, WeightSegment weights, OtherBooks other_books);
  Client(const base::Instance& instance, const families::Model& model)
      : Client(instance, wait_for_weights(instance, model), OtherBooks::kRetire) {}

  // Why nothing that this process has computed may leave it, and it must start again. Null if there
  // is no reason.
  const char* why_outdated() const;
  // Whether a result may be sent: it waits until all the bytes that it came from have been checked,
  // for as long as `goes_on` says.
  bool vouch(const std::function<bool()>& goes_on);
  std::uint32_t damage() const { return damage_; }  // the count as this process found it
  // Before any weight is used. It returns early if the bookkeeping is retired.
  void await_repairs();

  // With compute's lock held, and before anything uses grant(): divides the budget anew, unless
  // that has been done for these settings. Throws if they do not fit, and changes nothing then.
  void allot(const base::BudgetOptions& options);

  // Whether part of the towers' memory is the expert cache's, and whether the cache is to do
  // without it now. There must be no loan as it is lent.
  bool towers_borrow() const {
    return weights_.header().slots_beside_towers != weights_.header().usual_slots;
  }
  bool has_lent_to_towers() const {
    return weights_.header().slots != weights_.header().usual_slots;
  }
  void lend_to_towers(bool lends);
  // Whether the loader has followed the last change.
  bool is_settled() const {
    return weights_.header().settled_allotment == weights_.header().allotment;
  }

  const ComputeGrant& grant() const { return weights_.header().grant; }
  kernels::Matrix dense(families::WeightId id) const;

  // Expert look-ups in decode, since this process started. A prefetched expert counts as a miss.
  std::uint64_t decode_hits() const { return decode_hits_; }
  std::uint64_t decode_misses() const { return decode_misses_; }

  // Whether a drive may be hanging; and whether, beside that, the lease has just waited in vain.
  bool is_drive_silent() const { return weights_.header().drive_is_silent; }
  bool is_stalled() const { return has_waited_in_vain_ && is_drive_silent(); }

  // Whether some expert of the layer would have to be read from disk.
  bool lacks_any_of(std::uint32_t layer, Use use) const;

  // Asks the loader to read the experts that `layer` is predicted to route to, likeliest first.
  // With kStream it is a read-ahead, in the order of use. It replaces the last one, outlasts decode
  // steps, and what it names is evicted last. So a prefill that takes a layer in several leases
  // reads nothing twice, if during each it names that lease's experts and all later ones.
  void prefetch(std::uint32_t layer, std::span<const std::uint32_t> experts, Use use);

  const WeightStore& weights() const { return weights_; }

  Loan& loan() { return loan_; }

  // After a change to a RowExchange.
  void wake_loader() { loader_.send(wire::Wake{}); }

  // Pins an expert until let_go(), independently of any lease. False if it is not in RAM.
  bool hold(ExpertId id);
  void let_go(ExpertId id);

  // An expert in VRAM is left out of leases, and is the first to leave RAM.
  void set_in_vram(ExpertId id, bool in_vram);

  // An expert that a worker would run is left out of leases too, unless it is in RAM.
  using IsOnWorker = std::function<bool(std::uint32_t layer, std::uint32_t expert, Use use)>;
  void set_on_worker(IsOnWorker test) { is_on_worker_ = std::move(test); }

  // Whether no other compute service is attached. Any thread may ask.
  bool is_alone() const;

  // One layer's experts, pinned from construction until each is released. One exists at a time.
  // Experts are numbered within the layer, and given in strictly ascending order.
  class Lease {
   public:
    // Asks the loader for those that are missing.
    Lease(Client& client, std::uint32_t layer, std::span<const std::uint32_t> experts, Use use);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    bool done() const { return client_.held_.empty(); }
    std::size_t size() const { return client_.held_.size(); }

    // The routed experts that were left out of the lease, and so are not pinned.
    std::span<const std::uint32_t> in_vram() const { return client_.in_vram_; }
    std::span<const std::uint32_t> on_workers() const { return client_.on_workers_; }

    // Pins an expert that was left out or released, because its GPU or worker failed to run it.
    void take_back(std::uint32_t expert);

    // The experts, not yet released, whose first `parts` are there. If there is none, it waits for
    // up to `patience` first. Throws, naming the file, if a read has failed.
    std::span<const std::uint32_t> ready(std::chrono::milliseconds patience,
                                         std::size_t parts = kMaxExpertRanges);

    // Like ready(), but only among `experts` (ascending), and only those with all parts loaded.
    std::span<const std::uint32_t> whole(std::span<const std::uint32_t> experts,
                                         std::chrono::milliseconds patience);

    kernels::Matrix part(std::uint32_t expert, std::size_t part) const;

    void release(std::span<const std::uint32_t> experts);

   private:
    template <typename IsReady>
    std::span<const std::uint32_t> wait_for(IsReady is_ready, std::chrono::milliseconds patience);
    bool has(std::uint32_t expert) const;
    void fetch_missing();
    void check_for_failure() const;

    Client& client_;
    std::uint32_t layer_;
    ExpertId first_;
  };

 private:
  struct Seat {
    ClientId id;
    base::FileLock lock;
  };
  static Seat take_seat(const base::Instance& instance);

  ClientArea& area() const { return weights_.header().clients[seat_.id]; }
  wire::Fetch& fetch() { return std::get<wire::Fetch>(fetch_); }
  void tell_of_dropped_pins();
  bool is_left_to_worker(std::uint32_t layer, std::uint32_t expert, Use use) const;
  bool in_vram(ExpertId id) const { return weights_.directory().in_vram_of(seat_.id, id); }

  base::Instance instance_;
  WeightStore weights_;
  std::uint32_t damage_;
  Seat seat_;
  wire::Client loader_;
  Loan loan_;
  IsOnWorker is_on_worker_;
  std::uint64_t decode_hits_ = 0;
  std::uint64_t decode_misses_ = 0;

  // The present lease's state, kept here so that a lease allocates nothing.
  std::vector<ExpertId> held_;  // pinned, ascending
  std::vector<ExpertId> routed_;
  std::vector<std::uint32_t> in_vram_;
  std::vector<std::uint32_t> on_workers_;
  std::vector<std::uint32_t> ready_;
  wire::Message fetch_ = wire::Fetch{};
  std::uint32_t fetch_epoch_ = 0;
  bool has_waited_in_vain_ = false;
  wire::Message prefetch_ = wire::Prefetch{};

  // A Fetch ends a prefetch, and a streaming one a read-ahead too, so one is sent even if empty.
  bool prefetch_pending_ = false;
  bool read_ahead_pending_ = false;
  std::optional<std::uint32_t> read_ahead_layer_;  // of the last that was sent
  // For each expert: its last read has counted as a miss. A busy loader may go on calling it
  // prefetched for long after.
  std::vector<bool> is_counted_ = std::vector<bool>(weights_.experts().size());
};

}  // namespace larder::store
