// The expert cache's admission and eviction: the loader's side of the directory. Its own state can
// be rebuilt from the segment, so it adopts a dead loader's cache as it finds it. The loader
// service owns it, and only the thread that polls the drives uses it.
//
// An expert is never evicted while it is pinned or being read, and never read twice at once.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "services/loader/drives.h"
#include "services/loader/repacker.h"
#include "services/loader/row_reader.h"
#include "shared/policy/eviction.h"
#include "shared/store/weight_segment.h"
#include "shared/wire/messages.h"

namespace larder::loader {

class ExpertCache {
 public:
  // No read of an earlier loader may still be in flight.
  ExpertCache(const store::WeightSegment& weights, Drives& drives,
              const kernels::Kernels& kernels = kernels::select_kernels(""));

  const Repacker& repacker() const { return repacker_; }

  // Makes the refill of free slots include experts that were never used.
  void fill();

  // Acts on a Fetch or a Prefetch. One that names no client or no expert of this model is logged
  // and dropped.
  void receive(const wire::Message& message);

  // Publishes what has arrived, feeds the clients' routing to the policy, and starts the reads that
  // now have a slot. While nobody waits, it prefetches, refills free slots with the hottest
  // experts, and repacks. It never waits, and returns whether it has more to do at once.
  bool advance();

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
    std::vector<std::uint32_t> free_slots;  // the lowest last
    std::vector<ExpertId> placed;
    std::vector<ExpertId> streamed;  // placed for prefill alone, oldest first
    std::size_t streaming_slots = 0;
    // The pool holds so few tokens' experts that even a warm one is soon evicted.
    bool turns_over = false;
  };

  Pool& pool_of(ExpertId expert) { return pools_[weights_.experts().size_class(expert)]; }
  bool knows(std::span<const ExpertId> experts) const;
  void fetch(const wire::Fetch& request);
  void replace_prefetch(const wire::Prefetch& prefetch);
  void learn();
  void publish(const Arrival& arrival);
  void serve_wants();
  bool is_disk_idle() const;
  void read_prefetches();
  void refill();
  bool is_live(const Want& want) const;
  bool place_or_ask_for_slot(const Want& want);
  bool place(const Want& want);
  std::optional<ExpertId> choose_victim(const Pool& pool, const Want& want);
  void load(const Want& want);

  const store::WeightSegment& weights_;
  store::Directory directory_;
  Drives& drives_;
  policy::Eviction policy_;
  Repacker repacker_;
  RowReader rows_;  // it shares the drives
  std::vector<Pool> pools_;
  std::deque<Want> wants_;  // those with no slot yet, oldest first
  std::map<ExpertId, Load> loads_;
  wire::Prefetch prefetch_;
  std::size_t prefetch_cursor_ = 0;
  std::vector<bool> in_prefetch_;  // for each expert: whether prefetch_ names it
  std::vector<ExpertId> routed_;
  std::vector<ExpertId> refills_;  // the hottest last
};

}  // namespace larder::loader
