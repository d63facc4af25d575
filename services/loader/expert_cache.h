// The expert cache's admission and eviction: the loader's side of the directory. Its own state can
// be rebuilt from the segment, so it adopts a dead loader's cache as it finds it. The loader
// service owns it, and only the thread that polls the drives uses it.
//
// An expert is never evicted or moved while it is pinned or being read, or while a read that hangs
// may yet write its slot.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "services/loader/dense_streamer.h"
#include "services/loader/drives.h"
#include "services/loader/expert_queue.h"
#include "services/loader/lender.h"
#include "services/loader/prefetch_list.h"
#include "services/loader/repacker.h"
#include "services/loader/row_reader.h"
#include "services/loader/survey.h"
#include "shared/policy/eviction.h"
#include "shared/store/weight_store.h"
#include "shared/wire/messages.h"

namespace larder::loader {

class ExpertCache {
 public:
  // No read of an earlier loader may still be in flight.
  ExpertCache(const store::WeightStore& weights, Drives& drives,
              const kernels::Kernels& kernels = kernels::select_kernels(""));

  const Repacker& repacker() const { return repacker_; }

  // Makes the refill of free slots include experts that were never used.
  void fill();

  // Acts on a Fetch or a Prefetch. One that names no client or no expert of this model is logged
  // and dropped.
  void receive(const wire::Message& message);

  // Publishes what has arrived, feeds the clients' routing to the policy, and starts the reads that
  // now have a slot. It serves the loan, and keeps the drives fed with prefill's read-ahead. While
  // nobody waits, it prefetches for decode, refills free slots with the hottest experts, and
  // repacks. It never waits, and returns whether it has more to do at once.
  bool advance();

  // Only publishes what has arrived, before the loader ends.
  void collect();

  // Of what was published unchecked; see late_checks.cc.
  void check_all();

  bool is_reading() const { return !loads_.empty() || !wants_.empty(); }
  // No client has wanted an expert for a second.
  bool is_idle() const { return policy::Clock::now() >= busy_until_; }

  // Takes up the header's numbers of slots.
  void resize();
  // It took more while hung reads had them all, and those have ended.
  bool has_slots_to_return() const { return has_extra_slots_ && !drives_.hung_file(); }
  bool is_shrinking() const { return !outside_.empty(); }
  // In the segment, of the last huge page that has a slot in use or within those numbers.
  std::uint64_t used_end() const;

  // An expert whose bytes are in doubt: a hung read has landed there, or it could not be repacked.
  std::optional<store::ExpertId> take_suspect();
  // Gives up what its slot has, and starts to read it. False while it is in use.
  bool read_again(store::ExpertId expert);

 private:
  using ExpertId = store::ExpertId;

  // A request for one expert: a client's miss, a prefetch or a refill.
  struct Want {
    ExpertId expert = 0;
    store::ClientId client = 0;
    std::uint32_t serial = 0;
    bool streaming = false;
    bool prefetched = false;
  };

  // The reads in flight for one expert.
  struct Load {
    std::size_t ranges_left = 0;
    std::array<std::uint32_t, store::kMaxClients> serials{};  // of those who wait for it
    std::optional<store::ReadFailure> failure;
  };

  // One size class.
  struct Pool {
    std::uint32_t slots = 0;                // those with higher numbers are being given up
    std::vector<std::uint32_t> free_slots;  // taken from the back
    ExpertQueue streamed;                   // placed for prefill alone
    ExpertQueue in_vram;                    // placed, and in VRAM when last heard of
    double per_token = 0;                   // experts that a token is routed to, on average
  };

  Pool& pool_of(ExpertId expert) { return pools_[weights_.experts().size_class(expert)]; }
  std::size_t streaming_slots(std::size_t size_class) const;
  bool turns_over(std::size_t size_class) const;
  bool is_decoding() const { return policy::Clock::now() < decoding_until_; }
  void plan_refills();
  bool knows(std::span<const ExpertId> experts) const;
  void fetch(const wire::Fetch& request);
  void prefetch(const wire::Prefetch& request);
  void learn();
  void note_routed(std::uint32_t layer);
  void publish(const Arrival& arrival);
  void wake_clients();
  void serve_loan();
  bool free_slot_for_loan();
  void serve_wants();
  bool is_disk_idle() const;
  void read_prefetches();
  void read_ahead();
  void refill();
  bool is_live(const Want& want) const;
  bool place_or_ask_for_slot(const Want& want);
  bool place(const Want& want);
  void note_placed(ExpertId expert);
  bool try_evict(ExpertId victim);
  bool may_be_written(ExpertId expert) const;
  bool is_unused(ExpertId expert) const;
  bool is_dispensable(ExpertId expert, const Want& want) const;
  std::optional<ExpertId> find_spare(Pool& pool, const Want& want);
  std::optional<ExpertId> choose_victim(std::size_t size_class, const Want& want);
  void load(const Want& want);
  void free_slot(store::SlotId slot);
  void report_failure(const Want& want, store::ReadFailure failure);
  bool give_up_on(const Want& want);

  // In late_checks.cc.
  bool check_late(ExpertId expert);
  void note_checked(ExpertId expert);
  bool check_some();

  // In resizing.cc.
  std::uint64_t offset_of(ExpertId expert) const;
  bool lies_outside(ExpertId expert) const;
  bool add_extra_slot(std::size_t size_class);
  bool evict_coldest(std::size_t size_class);
  bool move_inside(ExpertId expert);
  bool shrink();

  const store::WeightStore& weights_;
  store::Directory directory_;
  Drives& drives_;
  policy::Eviction policy_;
  Repacker repacker_;
  RowReader rows_;       // it shares the drives
  DenseStreamer dense_;  // likewise
  Survey survey_;        // likewise
  Lender lender_;
  std::vector<Pool> pools_;
  std::deque<Want> wants_;        // those with no slot yet, oldest first
  bool wants_are_mixed_ = false;  // of several clients
  std::unordered_map<ExpertId, Load> loads_;
  bool has_news_ = false;  // for clients that wait

  PrefetchList prefetch_;  // decode's, until the next Fetch
  // Prefill's. A streaming Fetch stops it, and unless a new one follows, a decode's Fetch ends it.
  PrefetchList read_ahead_;
  bool read_ahead_is_due_to_end_ = false;
  std::size_t layers_since_read_ahead_ = 0;      // that were decoded
  std::optional<ExpertId> last_streaming_miss_;  // of a Fetch since the last read-ahead
  policy::Clock::time_point decoding_until_;

  std::uint64_t look_ups_ = 0;  // by all clients, when last seen
  policy::Clock::time_point busy_until_;
  std::vector<ExpertId> outside_;  // that lay in slots which are given up, the highest last
  bool has_extra_slots_ = false;
  std::vector<ExpertId> suspects_;
  ExpertQueue unchecked_, spoilt_;  // the weight segment records neither

  bool wants_all_ = false;
  std::vector<ExpertId> routed_;
  std::vector<ExpertId> refills_;  // the hottest last
};

}  // namespace larder::loader
