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

// Decode's prefetches, and refills, in flight: so few that a miss hardly waits behind them.
constexpr std::size_t kUnaskedInFlight = 2;

// After so many decoded tokens, a read-ahead that was not renewed is of a prompt that has ended.
constexpr std::size_t kReadAheadTokens = 256;
// For this long after a decode step another is expected, and the read-ahead keeps its queue short.
constexpr std::chrono::seconds kDecodeGap{2};

constexpr std::chrono::seconds kIdleAfter{1};

// One use keeps an expert warm for about this many tokens. In a smaller pool, all experts are warm.
constexpr double kWarmTokens = 3;

std::vector<std::uint32_t> experts_per_layer(const families::LoadPlan& plan) {
  std::vector<std::uint32_t> counts;
  counts.reserve(plan.layers.size());
  for (const auto& layer : plan.layers) counts.push_back(layer.experts.size());
  return counts;
}

// How many experts of that size a token is routed to, on average.
double experts_per_token(const store::WeightStore& weights, std::size_t size_class) {
  double per_token = 0;
  for (store::ExpertId id = 0; const families::ExpertLayer& layer : weights.plan().layers) {
    for (std::size_t i = 0; i < layer.experts.size(); ++i, ++id) {
      if (weights.experts().size_class(id) == size_class)
        per_token += static_cast<double>(layer.top_k) / layer.experts.size();
    }
  }
  return per_token;
}

template <typename Iterator, typename Predicate>
std::optional<store::ExpertId> first_expert(const Iterator& begin, const Iterator& end,
                                            Predicate suits) {
  const Iterator found = std::find_if(begin, end, suits);
  return found == end ? std::nullopt : std::optional(*found);
}

}  // namespace

ExpertCache::ExpertCache(const store::WeightStore& weights, Drives& drives,
                         const kernels::Kernels& kernels)
    : weights_(weights),
      directory_(weights.directory()),
      drives_(drives),
      policy_(experts_per_layer(weights.plan()), weights.experts().size_classes().size()),
      repacker_(weights, kernels),
      rows_(weights, drives),
      dense_(weights, drives),
      survey_(drives),
      lender_(weights),
      pools_(weights.experts().size_classes().size()),
      prefetch_(directory_, weights.experts().size()),
      read_ahead_(directory_, weights.experts().size()),
      busy_until_(policy::Clock::now() + kIdleAfter) {
  for (ExpertId expert = 0; expert < weights.experts().size(); ++expert) {
    policy_.seed(expert, weights.heat()[expert]);
    if (directory_.find(expert).placed) {
      directory_.set_evicting(expert, false);
      directory_.settle_prefetch(expert);
    }
    if (directory_.find(expert).ready_ranges != 0 &&
        weights.stored_experts()[expert].place.load().is_whole == 0) {
      unchecked_.push(expert);
    } else {
      weights.record_place(expert);
    }
  }
  for (ExpertId expert = 0; expert < weights.experts().size(); ++expert) {
    if (directory_.find(expert).placed) note_placed(expert);
  }
  for (std::size_t i = 0; i < pools_.size(); ++i)
    pools_[i].per_token = experts_per_token(weights, i);
  resize();
  check_all();
}

// Beside a loan or decode steps, half of what is left is for decode.
std::size_t ExpertCache::streaming_slots(std::size_t size_class) const {
  const std::uint64_t slots = weights_.header().slots[size_class];
  const std::uint64_t lent = lender_.lent(size_class);
  const std::uint64_t enough =
      kStreamingBytes / weights_.experts().size_classes()[size_class].slot_bytes;
  const std::uint64_t share =
      slots < pools_[size_class].per_token ? slots : slots / kStreamingDivisor;
  return std::max<std::uint64_t>(
      2, std::min({enough, share, lent > 0 || is_decoding() ? (slots - lent) / 2 : slots}));
}

// Whether the pool holds so few tokens' experts that even a warm one is soon evicted.
bool ExpertCache::turns_over(std::size_t size_class) const {
  return weights_.header().slots[size_class] - lender_.lent(size_class) <
         kWarmTokens * pools_[size_class].per_token;
}

void ExpertCache::fill() {
  wants_all_ = true;
  plan_refills();
}

void ExpertCache::plan_refills() {
  refills_.clear();
  for (ExpertId expert = weights_.experts().size(); wants_all_ && expert-- > 0;) {
    if (weights_.heat()[expert] == 0) refills_.push_back(expert);
  }
  const std::vector<ExpertId> used = by_rising_heat(weights_);
  refills_.insert(refills_.end(), used.begin(), used.end());
}

void ExpertCache::receive(const wire::Message& message) {
  if (const auto* request = std::get_if<wire::Fetch>(&message)) {
    if (request->client < store::kMaxClients && knows(request->experts)) return fetch(*request);
  } else if (const auto* list = std::get_if<wire::Prefetch>(&message)) {
    if (knows(list->experts)) return prefetch(*list);
  } else {
    return;
  }
  base::log_error("dropped a request for experts that this model does not have");
}

bool ExpertCache::knows(std::span<const ExpertId> experts) const {
  return std::ranges::all_of(experts, [&](ExpertId id) { return id < weights_.experts().size(); });
}

void ExpertCache::prefetch(const wire::Prefetch& request) {
  if (!request.streaming) return prefetch_.replace(request.experts);
  read_ahead_.replace(request.experts);
  // The lease has asked for those itself, and by now some may have been used and evicted.
  if (const auto miss = std::exchange(last_streaming_miss_, {})) read_ahead_.skip_past(*miss);
  read_ahead_is_due_to_end_ = false;
  layers_since_read_ahead_ = 0;
}

void ExpertCache::fetch(const wire::Fetch& request) {
  prefetch_.replace({});  // its layer has come
  if (request.streaming) {
    for (const ExpertId expert : read_ahead_.experts()) {
      if (directory_.pinned_by(request.client, expert)) directory_.settle_prefetch(expert);
    }
    read_ahead_.stop();
    read_ahead_is_due_to_end_ = true;
    last_streaming_miss_.reset();
    if (!request.experts.empty()) last_streaming_miss_ = request.experts.back();
  } else if (read_ahead_is_due_to_end_) {
    read_ahead_.replace({});
  }
  for (const ExpertId expert : request.experts) {
    const Want want{expert, request.client, request.serial, request.streaming};
    if (!is_live(want)) continue;
    // An expert that has a slot must not queue: its pin may hold the slot that the queue waits for.
    if (directory_.find(expert).placed) {
      load(want);
    } else {
      wants_are_mixed_ =
          !wants_.empty() && (wants_are_mixed_ || wants_.back().client != want.client);
      wants_.push_back(want);
    }
  }
}

void ExpertCache::collect() {
  for (const Arrival& arrival : drives_.poll()) {
    if (DenseStreamer::owns(arrival)) {
      dense_.take(arrival);
    } else if (Survey::owns(arrival)) {
      survey_.take(arrival);
    } else {
      RowReader::owns(arrival) ? rows_.take(arrival) : publish(arrival);
    }
  }
  for (const std::uint64_t tag : drives_.take_late()) {
    if (tag / store::kMaxExpertRanges < weights_.experts().size())
      suspects_.push_back(tag / store::kMaxExpertRanges);
  }
  wake_clients();
}

bool ExpertCache::advance() {
  collect();
  const std::uint64_t look_ups = weights_.header().hits + weights_.header().misses;
  if (std::exchange(look_ups_, look_ups) != look_ups)
    busy_until_ = policy::Clock::now() + kIdleAfter;
  learn();
  serve_loan();
  serve_wants();
  rows_.advance();
  dense_.advance();  // after the misses, which it leaves room for
  drives_.submit();
  read_prefetches();
  read_ahead();
  const bool has_shrunk = shrink();
  if (!is_shrinking() && !drives_.hung_file()) refill();
  survey_.advance(is_idle() && !is_reading());
  drives_.submit();
  wake_clients();
  if (check_some() || has_shrunk || drives_.has_arrivals()) return true;
  // The slot that an expert leaves becomes the spare.
  return !is_reading() && rows_.is_idle() && dense_.is_idle() && !is_shrinking() &&
         !drives_.hung_file() && unchecked_.empty() && spoilt_.empty() && repacker_.advance();
}

std::optional<store::ExpertId> ExpertCache::take_suspect() {
  if (suspects_.empty()) return repacker_.take_damaged();
  const ExpertId suspect = suspects_.back();
  suspects_.pop_back();
  return suspect;
}

bool ExpertCache::read_again(ExpertId expert) {
  const store::Placement placement = directory_.find(expert);
  if (!placement.placed) return true;
  if (loads_.contains(expert) || !directory_.try_empty(expert)) return false;
  unchecked_.erase(expert);
  weights_.record_place(expert);
  repacker_.note_evicted(expert);
  load({.expert = expert, .streaming = true});
  return true;
}

void ExpertCache::learn() {
  for (store::ClientArea& client : weights_.header().clients) {
    while (const auto layer = client.routing.pop(routed_)) {
      if (*layer != store::RoutingRing::kMovedToVram) {
        note_routed(*layer);
        continue;
      }
      for (const ExpertId expert : routed_) {
        if (directory_.find(expert).placed) pool_of(expert).in_vram.push(expert);
      }
    }
  }
}

void ExpertCache::note_routed(std::uint32_t layer) {
  policy_.observe(layer, routed_);
  add_heat(weights_, layer, routed_);
  decoding_until_ = policy::Clock::now() + kDecodeGap;
  for (const ExpertId expert : routed_) {
    pool_of(expert).streamed.erase(expert);
    repacker_.note_routed(expert);
    if (read_ahead_.names(expert)) directory_.settle_prefetch(expert);
  }
  if (++layers_since_read_ahead_ > kReadAheadTokens * weights_.plan().layers.size())
    read_ahead_.replace({});
}

void ExpertCache::publish(const Arrival& arrival) {
  const ExpertId expert = arrival.tag / store::kMaxExpertRanges;
  Load& load = loads_.at(expert);
  assert(load.ranges_left > 0);
  if (arrival.error_number) {
    load.failure = {.file = static_cast<std::uint16_t>(arrival.file),
                    .error_number = static_cast<std::uint16_t>(*arrival.error_number)};
  } else {
    if (arrival.is_unchecked) {
      weights_.header().has_unchecked = true;
      unchecked_.push(expert);
    }
    directory_.publish(expert, arrival.tag % store::kMaxExpertRanges);
  }
  if (--load.ranges_left > 0) {
    // Compute starts on an expert while its last part is on its way.
    const store::ExpertTable& experts = weights_.experts();
    const std::size_t before_last = experts.ranges_before(expert, experts.parts(expert).size() - 1);
    if (directory_.find(expert).holds(before_last)) has_news_ = true;
    return;
  }
  if (!load.failure) note_checked(expert);

  // A failed expert keeps its slot and its good ranges, and the next request reads the rest.
  for (store::ClientId client = 0; load.failure && client < store::kMaxClients; ++client)
    report_failure({expert, client, load.serials[client]}, *load.failure);
  loads_.erase(expert);
  has_news_ = true;
}

void ExpertCache::report_failure(const Want& want, store::ReadFailure failure) {
  store::ClientArea& area = weights_.header().clients[want.client];
  if (want.serial != area.last_serial) return;
  failure.serial = want.serial;
  area.failed_expert = want.expert;
  area.failure = failure;
  has_news_ = true;
}

void ExpertCache::free_slot(store::SlotId slot) {
  Pool& pool = pools_[slot.size_class];
  if (slot.slot < pool.slots) pool.free_slots.push_back(slot.slot);
}

void ExpertCache::wake_clients() {
  if (std::exchange(has_news_, false)) weights_.header().arrivals.raise();
}

void ExpertCache::serve_loan() {
  const std::vector<store::SlotId> freed = lender_.take_back();
  for (const store::SlotId slot : freed) free_slot(slot);
  if (!freed.empty()) plan_refills();
  while (lender_.is_short()) {
    for (std::uint32_t i = 0; i < pools_.size(); ++i) {
      for (auto& slots = pools_[i].free_slots; !slots.empty() && lender_.can_use(i);
           slots.pop_back()) {
        lender_.lend({i, slots.back()});
      }
    }
    if (!lender_.is_short() || free_slot_for_loan()) continue;
    weights_.header().loader_needs_slot = true;  // as in place_or_ask_for_slot()
    if (!free_slot_for_loan()) return;
  }
}

// Tries to evict the coldest expert of any pool that can lend. False if there is none to try.
bool ExpertCache::free_slot_for_loan() {
  std::optional<ExpertId> coldest;
  for (std::size_t i = 0; i < pools_.size(); ++i) {
    const std::optional<ExpertId> victim = lender_.can_use(i) ? choose_victim(i, {}) : std::nullopt;
    if (victim && (!coldest || policy_.expected_wait(*victim) > policy_.expected_wait(*coldest)))
      coldest = victim;
  }
  if (coldest) try_evict(*coldest);
  return coldest.has_value();
}

void ExpertCache::serve_wants() {
  // Taking more slots than the disk can fill would only keep arrivals waiting.
  for (; !wants_.empty() && !drives_.has_backlog(); wants_.pop_front()) {
    const Want& want = wants_.front();
    if (!is_live(want)) continue;
    if (!directory_.find(want.expert).placed && !place_or_ask_for_slot(want)) {
      if (give_up_on(want)) continue;
      if (!directory_.find(want.expert).placed) break;
    }
    load(want);
  }
  // A queued expert may have got a slot through another client. As in fetch(), it must not wait.
  if (!wants_are_mixed_) return;
  std::erase_if(wants_, [this](const Want& want) {
    if (!directory_.find(want.expert).placed) return false;
    if (is_live(want)) load(want);
    return true;
  });
}

// Fails a want that could wait for ever, since reads that hang have all the slots that it might
// get.
bool ExpertCache::give_up_on(const Want& want) {
  const std::optional<std::uint32_t> file = drives_.hung_file();
  if (!file || !loads_.empty()) return false;
  const store::ExpertTable& experts = weights_.experts();
  for (ExpertId id = 0; id < experts.size(); ++id) {
    if (experts.size_class(id) == experts.size_class(want.expert) && directory_.pinned(id) &&
        weights_.resident(id))
      return false;
  }
  if (place({want.expert}) ||
      (add_extra_slot(experts.size_class(want.expert)) && place({want.expert})))
    return false;
  report_failure(want, {.file = static_cast<std::uint16_t>(*file), .error_number = ETIMEDOUT});
  return true;
}

// Whether no client is waiting for a read, and a prefetch or a refill may start.
bool ExpertCache::is_disk_idle() const {
  return wants_.empty() && loads_.size() < kUnaskedInFlight &&
         std::ranges::all_of(
             loads_, [](const auto& load) { return load.second.serials == Load().serials; });
}

void ExpertCache::read_prefetches() {
  for (; prefetch_.has_next() && is_disk_idle(); prefetch_.step()) {
    const Want want{.expert = prefetch_.next(), .prefetched = true};
    if (directory_.find(want.expert).placed) continue;
    const bool may_wait = turns_over(weights_.experts().size_class(want.expert));
    if (may_wait ? place_or_ask_for_slot(want) : place(want)) {
      ++weights_.header().prefetches;
      load(want);
    } else if (may_wait) {
      return;  // the layer at hand is about to give its slots back
    }
  }
}

void ExpertCache::read_ahead() {
  for (; read_ahead_.has_next() && wants_.empty(); read_ahead_.step()) {
    const Want want{.expert = read_ahead_.next(), .streaming = true, .prefetched = true};
    if (directory_.find(want.expert).placed) continue;
    if (!drives_.is_hungry_for(weights_.experts().ranges(want.expert).front(), is_decoding()))
      return;
    if (!place_or_ask_for_slot(want)) return;
    ++weights_.header().prefetches;
    load(want);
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
  const std::size_t size_class = weights_.experts().size_class(want.expert);
  Pool& pool = pools_[size_class];
  bool displaces = false;
  while (pool.free_slots.empty()) {
    const std::optional<ExpertId> victim = choose_victim(size_class, want);
    if (!victim) return false;
    if (!try_evict(*victim)) continue;
    displaces = !directory_.in_vram(*victim);
    // With no room for misses, to read further ahead would be to read twice.
    if (!want.prefetched && read_ahead_.names(*victim)) read_ahead_.stop();
  }
  directory_.place(want.expert, pool.free_slots.back(), want.prefetched);
  pool.free_slots.pop_back();
  if (want.streaming && displaces) pool.streamed.push(want.expert);
  note_placed(want.expert);
  return true;
}

void ExpertCache::note_placed(ExpertId expert) {
  policy_.admit(weights_.experts().size_class(expert), expert);
  if (directory_.in_vram(expert)) pool_of(expert).in_vram.push(expert);
}

bool ExpertCache::try_evict(ExpertId victim) {
  assert(directory_.find(victim).placed);
  assert(!loads_.contains(victim));  // a late read would overwrite the slot's next use
  if (unchecked_.contains(victim) && !check_late(victim)) return false;
  const std::uint32_t slot = directory_.find(victim).slot;
  if (!directory_.try_evict(victim)) {
    has_news_ = true;  // whoever pinned it may have seen the mark
    return false;
  }
  weights_.record_place(victim);
  free_slot({static_cast<std::uint32_t>(weights_.experts().size_class(victim)), slot});
  Pool& pool = pool_of(victim);
  pool.streamed.erase(victim);
  pool.in_vram.erase(victim);
  policy_.remove(weights_.experts().size_class(victim), victim);
  repacker_.note_evicted(victim);
  return true;
}

bool ExpertCache::may_be_written(ExpertId expert) const {
  const store::ExpertTable& experts = weights_.experts();
  return drives_.hung_file() &&
         drives_.may_be_written({weights_.at(offset_of(expert)),
                                 experts.size_classes()[experts.size_class(expert)].slot_bytes});
}

bool ExpertCache::is_unused(ExpertId expert) const {
  return !directory_.pinned(expert) && !loads_.contains(expert) && !spoilt_.contains(expert) &&
         !may_be_written(expert);
}

// Whether its slot may go to `want` without the loss of anything that is about to be used.
bool ExpertCache::is_dispensable(ExpertId expert, const Want& want) const {
  return !read_ahead_.names(expert) && !(want.prefetched && prefetch_.names(expert)) &&
         is_unused(expert);
}

// An expert that is in VRAM too.
std::optional<store::ExpertId> ExpertCache::find_spare(Pool& pool, const Want& want) {
  const auto& experts = pool.in_vram.experts();
  for (auto next = experts.begin(); next != experts.end();) {
    const ExpertId expert = *next++;
    if (!directory_.in_vram(expert)) {
      pool.in_vram.erase(expert);
    } else if (is_dispensable(expert, want)) {
      return expert;
    }
  }
  return std::nullopt;
}

// What has been read ahead goes last, and then that which is needed last.
std::optional<store::ExpertId> ExpertCache::choose_victim(std::size_t size_class,
                                                          const Want& want) {
  Pool& pool = pools_[size_class];
  const auto dispensable = [&](ExpertId id) { return is_dispensable(id, want); };
  if (const auto spare = find_spare(pool, want)) return spare;
  if (want.streaming) {
    const auto& streamed = pool.streamed.experts();
    if (const auto used = first_expert(streamed.begin(), streamed.end(), dispensable)) return used;
    if (streamed.size() >= streaming_slots(size_class)) {
      if (want.prefetched) return std::nullopt;
      // The read-ahead still names the last lease's experts, which come before this one.
      const auto passed = first_expert(streamed.begin(), streamed.end(), [&](ExpertId id) {
        return read_ahead_.precedes(id, want.expert) && is_unused(id);
      });
      if (passed) return passed;
      return first_expert(streamed.rbegin(), streamed.rend(),
                          [&](ExpertId id) { return is_unused(id); });
    }
  }
  const std::optional<ExpertId> coldest = policy_.victim(size_class, dispensable);
  if (want.prefetched && !want.streaming) {
    const bool yields =
        coldest && (turns_over(size_class) || policy_.yields_to_prefetch(*coldest, want.expert));
    return yields ? coldest : std::nullopt;
  }
  if (coldest) return coldest;
  const auto later = want.prefetched ? read_ahead_.after(want.expert) : read_ahead_.experts();
  return first_expert(later.rbegin(), later.rend(), [&](ExpertId id) {
    return weights_.experts().size_class(id) == size_class && directory_.find(id).placed &&
           is_unused(id);
  });
}

void ExpertCache::load(const Want& want) {
  // What is there of it may have been marked for eviction when the client looked.
  if (directory_.find(want.expert).ready_ranges != 0) has_news_ = true;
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
    const checkpoint::FileRange& bytes = experts.ranges(want.expert)[range];
    std::byte* into = weights_.at(slot + experts.range_offset(want.expert, range));
    const std::uint64_t tag = want.expert * store::kMaxExpertRanges + range;
    if (want.streaming || !is_decoding()) {
      drives_.queue(bytes, into, tag,
                    want.streaming ? Drives::From::kAnyCopyInBulk : Drives::From::kAnyCopy);
    } else {
      drives_.queue_in_haste(bytes, into, tag);
    }
  }
}

}  // namespace larder::loader
