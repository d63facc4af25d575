#include "services/loader/expert_cache.h"

#include <algorithm>
#include <cassert>

#include "services/loader/heat.h"
#include "shared/base/log.h"

namespace larder::loader {
namespace {

// Prefill's share of a full pool: enough to keep a disk busy, and too little to cool the cache.
constexpr std::uint64_t kStreamingBytes = 128 * base::kMiB;
constexpr std::uint64_t kStreamingDivisor = 4;

// Prefetches and refills in flight: so few that a miss hardly waits behind them.
constexpr std::size_t kUnaskedInFlight = 2;

// One use keeps an expert warm for about this many tokens. In a smaller pool, all experts are warm.
constexpr double kWarmTokens = 3;

std::vector<std::uint32_t> experts_per_layer(const families::LoadPlan& plan) {
  std::vector<std::uint32_t> counts;
  counts.reserve(plan.layers.size());
  for (const auto& layer : plan.layers) counts.push_back(layer.experts.size());
  return counts;
}

// How many experts of that size a token is routed to, on average.
double experts_per_token(const store::WeightSegment& weights, std::size_t size_class) {
  double per_token = 0;
  for (store::ExpertId id = 0; const families::ExpertLayer& layer : weights.plan().layers) {
    for (std::size_t i = 0; i < layer.experts.size(); ++i, ++id) {
      if (weights.experts().size_class(id) == size_class)
        per_token += static_cast<double>(layer.top_k) / layer.experts.size();
    }
  }
  return per_token;
}

}  // namespace

ExpertCache::ExpertCache(const store::WeightSegment& weights, Drives& drives,
                         const kernels::Kernels& kernels)
    : weights_(weights),
      directory_(weights.directory()),
      drives_(drives),
      policy_(experts_per_layer(weights.plan())),
      repacker_(weights, kernels),
      rows_(weights, drives),
      pools_(weights.experts().size_classes().size()),
      in_prefetch_(weights.experts().size()),
      refills_(by_rising_heat(weights)) {
  for (ExpertId expert = 0; expert < weights.experts().size(); ++expert) {
    policy_.seed(expert, weights.heat()[expert]);
    if (!directory_.find(expert).placed) continue;
    directory_.set_evicting(expert, false);
    directory_.settle_prefetch(expert);
    pool_of(expert).placed.push_back(expert);
  }
  for (std::size_t i = 0; i < pools_.size(); ++i) {
    Pool& pool = pools_[i];
    const std::uint32_t slots = weights.header().slots[i];
    std::vector<bool> taken(slots);
    for (const ExpertId expert : pool.placed) taken[directory_.find(expert).slot] = true;
    for (std::uint32_t slot = slots; slot-- > 0;) {
      if (!taken[slot]) pool.free_slots.push_back(slot);
    }
    repacker_.take_spare(i, pool.free_slots);
    for (const ExpertId expert : pool.placed) {
      if (weights.resident(expert)) repacker_.note_whole(expert);
    }
    const std::uint64_t enough = kStreamingBytes / weights.experts().size_classes()[i].slot_bytes;
    const double per_token = experts_per_token(weights, i);
    pool.turns_over = slots < kWarmTokens * per_token;
    const std::uint64_t share = slots < per_token ? slots : slots / kStreamingDivisor;
    pool.streaming_slots = std::max<std::uint64_t>(2, std::min(enough, share));
  }
}

void ExpertCache::fill() {
  std::vector<ExpertId> unused;
  for (ExpertId expert = weights_.experts().size(); expert-- > 0;) {
    if (weights_.heat()[expert] == 0) unused.push_back(expert);
  }
  refills_.insert(refills_.begin(), unused.begin(), unused.end());
}

void ExpertCache::receive(const wire::Message& message) {
  if (const auto* request = std::get_if<wire::Fetch>(&message)) {
    if (request->client < store::kMaxClients && knows(request->experts)) return fetch(*request);
  } else if (const auto* prefetch = std::get_if<wire::Prefetch>(&message)) {
    if (knows(prefetch->experts)) return replace_prefetch(*prefetch);
  } else {
    return;
  }
  base::log_error("dropped a request for experts that this model does not have");
}

bool ExpertCache::knows(std::span<const ExpertId> experts) const {
  return std::ranges::all_of(experts, [&](ExpertId id) { return id < weights_.experts().size(); });
}

void ExpertCache::replace_prefetch(const wire::Prefetch& prefetch) {
  for (const ExpertId expert : prefetch_.experts) {
    directory_.settle_prefetch(expert);
    in_prefetch_[expert] = false;
  }
  prefetch_ = prefetch;
  prefetch_cursor_ = 0;
  for (const ExpertId expert : prefetch_.experts) in_prefetch_[expert] = true;
}

void ExpertCache::fetch(const wire::Fetch& request) {
  replace_prefetch({});  // its layer has come
  for (const ExpertId expert : request.experts) {
    const Want want{expert, request.client, request.serial, request.streaming};
    if (!is_live(want)) continue;
    // An expert that has a slot must not queue: its pin may hold the slot that the queue waits for.
    if (directory_.find(expert).placed) {
      load(want);
    } else {
      wants_.push_back(want);
    }
  }
}

bool ExpertCache::advance() {
  for (const Arrival& arrival : drives_.poll())
    RowReader::owns(arrival) ? rows_.take(arrival) : publish(arrival);
  learn();
  serve_wants();
  rows_.advance();
  read_prefetches();
  refill();
  return wants_.empty() && loads_.empty() && rows_.is_idle() && repacker_.advance();
}

void ExpertCache::learn() {
  for (store::ClientArea& client : weights_.header().clients) {
    while (const auto layer = client.routing.pop(routed_)) {
      policy_.observe(*layer, routed_);
      add_heat(weights_, *layer, routed_);
      for (const ExpertId expert : routed_) {
        std::erase(pool_of(expert).streamed, expert);
        repacker_.note_routed(expert);
      }
    }
  }
}

void ExpertCache::publish(const Arrival& arrival) {
  const ExpertId expert = arrival.tag / store::kMaxExpertRanges;
  Load& load = loads_.at(expert);
  assert(load.ranges_left > 0);
  if (arrival.error_number) {
    load.failure = {.file = static_cast<std::uint16_t>(arrival.file),
                    .error_number = static_cast<std::uint16_t>(*arrival.error_number)};
  } else {
    directory_.publish(expert, arrival.tag % store::kMaxExpertRanges);
  }
  if (--load.ranges_left > 0) {
    // Compute starts on an expert while its last part is on its way.
    const store::ExpertTable& experts = weights_.experts();
    const std::size_t before_last = experts.ranges_before(expert, experts.parts(expert).size() - 1);
    if (directory_.find(expert).holds(before_last)) weights_.header().arrivals.raise();
    return;
  }
  if (!load.failure) repacker_.note_whole(expert);

  // A failed expert keeps its slot and its good ranges, and the next request reads the rest.
  for (store::ClientId client = 0; load.failure && client < store::kMaxClients; ++client) {
    store::ClientArea& area = weights_.header().clients[client];
    load.failure->serial = load.serials[client];
    if (load.failure->serial == area.last_serial) area.failure = *load.failure;
  }
  loads_.erase(expert);
  weights_.header().arrivals.raise();
}

void ExpertCache::serve_wants() {
  // Taking more slots than the disk can fill would only keep arrivals waiting.
  for (; !wants_.empty() && !drives_.has_backlog(); wants_.pop_front()) {
    const Want& want = wants_.front();
    if (!is_live(want)) continue;
    if (!directory_.find(want.expert).placed && !place_or_ask_for_slot(want)) break;
    load(want);
  }
  // A queued expert may have got a slot through another client. As in fetch(), it must not wait.
  std::erase_if(wants_, [this](const Want& want) {
    if (!directory_.find(want.expert).placed) return false;
    if (is_live(want)) load(want);
    return true;
  });
}

// Whether no client is waiting for a read, and a prefetch or a refill may start.
bool ExpertCache::is_disk_idle() const {
  return wants_.empty() && loads_.size() < kUnaskedInFlight &&
         std::ranges::all_of(
             loads_, [](const auto& load) { return load.second.serials == Load().serials; });
}

void ExpertCache::read_prefetches() {
  for (; prefetch_cursor_ < prefetch_.experts.size() && is_disk_idle(); ++prefetch_cursor_) {
    const Want want{.expert = prefetch_.experts[prefetch_cursor_],
                    .streaming = prefetch_.streaming,
                    .prefetched = true};
    if (directory_.find(want.expert).placed) continue;
    const bool may_wait = want.streaming || pool_of(want.expert).turns_over;
    if (may_wait ? place_or_ask_for_slot(want) : place(want)) {
      ++weights_.header().prefetches;
      load(want);
    } else if (may_wait) {
      return;  // the layer at hand is about to give its slots back
    }
  }
}

void ExpertCache::refill() {
  for (; !refills_.empty() && is_disk_idle(); refills_.pop_back()) {
    const Want want{refills_.back()};  // with no serial, so nobody hears if it fails
    if (directory_.find(want.expert).placed || directory_.in_vram(want.expert)) continue;
    if (pool_of(want.expert).free_slots.empty()) continue;
    place(want);
    load(want);
  }
}

// A want may outlast its lease, which has then been served or given up.
bool ExpertCache::is_live(const Want& want) const {
  return want.serial == weights_.header().clients[want.client].last_serial &&
         directory_.pinned_by(want.client, want.expert);
}

bool ExpertCache::place_or_ask_for_slot(const Want& want) {
  if (place(want)) return true;
  // A pin dropped before the flag was up sends no message, so look once more.
  weights_.header().loader_needs_slot = true;
  return place(want);
}

bool ExpertCache::place(const Want& want) {
  assert(!loads_.contains(want.expert));
  Pool& pool = pool_of(want.expert);
  while (pool.free_slots.empty()) {
    const std::optional<ExpertId> victim = choose_victim(pool, want);
    if (!victim) return false;
    assert(!loads_.contains(*victim));  // a late read would overwrite the slot's next expert
    const std::uint32_t slot = directory_.find(*victim).slot;
    if (!directory_.try_evict(*victim)) {
      weights_.header().arrivals.raise();  // whoever pinned it may have seen the mark
      continue;
    }
    repacker_.note_evicted(*victim);
    std::erase(pool.streamed, *victim);
    *std::ranges::find(pool.placed, *victim) = want.expert;
    if (want.streaming && !directory_.in_vram(*victim)) pool.streamed.push_back(want.expert);
    directory_.place(want.expert, slot, want.prefetched);
    return true;
  }
  pool.placed.push_back(want.expert);
  directory_.place(want.expert, pool.free_slots.back(), want.prefetched);
  pool.free_slots.pop_back();
  return true;
}

std::optional<store::ExpertId> ExpertCache::choose_victim(const Pool& pool, const Want& want) {
  const auto idle = [&](ExpertId id) {
    return !directory_.pinned(id) && !loads_.contains(id) && !(want.prefetched && in_prefetch_[id]);
  };
  const auto yields = [&](ExpertId id) {
    return !want.prefetched || pool.turns_over || policy_.yields_to_prefetch(id, want.expert);
  };
  const auto spare = std::ranges::find_if(
      pool.placed, [&](ExpertId id) { return directory_.in_vram(id) && idle(id); });
  if (spare != pool.placed.end()) return *spare;
  if (want.streaming) {
    const auto used =
        std::ranges::find_if(pool.streamed, [&](ExpertId id) { return idle(id) && yields(id); });
    if (used != pool.streamed.end()) return *used;
    if (pool.streamed.size() >= pool.streaming_slots) return std::nullopt;
  }
  const auto index = policy_.victim(pool.placed, idle);
  if (!index || !yields(pool.placed[*index])) return std::nullopt;
  return pool.placed[*index];
}

void ExpertCache::load(const Want& want) {
  // What is there of it may have been marked for eviction when the client looked.
  if (directory_.find(want.expert).ready_ranges != 0) weights_.header().arrivals.raise();
  if (weights_.resident(want.expert)) return;
  Load& load = loads_[want.expert];
  load.serials[want.client] = want.serial;
  if (load.ranges_left > 0) return;

  const store::ExpertTable& experts = weights_.experts();
  const store::Placement placement = directory_.find(want.expert);
  const std::size_t size_class = experts.size_class(want.expert);
  const std::uint64_t slot = weights_.slot_offset(size_class, placement.slot);
  weights_.segment().populate(slot, experts.size_classes()[size_class].slot_bytes);
  for (std::size_t range = 0; range < experts.ranges(want.expert).size(); ++range) {
    if ((placement.ready_ranges >> range & 1) != 0) continue;
    ++load.ranges_left;
    drives_.read(experts.ranges(want.expert)[range],
                 weights_.at(slot + experts.range_offset(want.expert, range)),
                 want.expert * store::kMaxExpertRanges + range);
  }
}

}  // namespace larder::loader
