#include "shared/store/client.h"

#include <algorithm>
#include <cassert>
#include <thread>

#include "shared/base/error.h"

namespace larder::store {
namespace {

// A loader replaces a segment that does not suit it as it starts, which takes less than this.
constexpr std::chrono::seconds kMismatchPatience{30};

void doze() { std::this_thread::sleep_for(std::chrono::milliseconds(2)); }

WeightStore wait_for_books(const base::Instance& instance, WeightSegment weights,
                           Client::OtherBooks other_books) {
  for (;; doze()) {
    auto books = Segment::attach(instance, SegmentKind::kBookkeeping);
    if (books && WeightStore::suits(*books, weights))
      return {std::move(weights), std::move(*books)};
    const auto present = Segment::attach(instance, SegmentKind::kWeights);
    if (!present || present->id() != weights.segment().id())
      base::fail("the weight segment was replaced as this service started");
    if (books && other_books == Client::OtherBooks::kRetire) WeightStore::retire_other(*books);
  }
}

}  // namespace

WeightSegment wait_for_weights(const base::Instance& instance, const families::Model& model) {
  using Clock = std::chrono::steady_clock;
  for (auto give_up = Clock::now() + kMismatchPatience;; doze()) {
    auto segment = Segment::attach(instance, SegmentKind::kWeights);
    if (!segment) {
      give_up = Clock::now() + kMismatchPatience;
    } else if (const auto reason = WeightSegment::mismatch(*segment, model)) {
      if (Clock::now() > give_up) {
        base::fail("cannot use the weight segment, as {}; restart the whole instance", *reason);
      }
    } else {
      WeightSegment weights(std::move(*segment), model);
      weights.segment().make_read_only(weights.layout().weights);
      while (!weights.facts().dense_ready) doze();
      return weights;
    }
  }
}

Client::Client(const base::Instance& instance, WeightSegment weights, OtherBooks other_books)
    : instance_(instance),
      weights_(wait_for_books(instance, std::move(weights), other_books)),
      damage_(weights_.facts().damage.count),
      seat_(take_seat(instance)),
      loader_(instance.endpoint("loader")),
      loan_(instance_, weights_, loader_) {
  weights_.directory().drop_claims(seat_.id);
  tell_of_dropped_pins();
  fetch().client = seat_.id;
}

Client::Seat Client::take_seat(const base::Instance& instance) {
  for (ClientId id = 0; id < kMaxClients; ++id) {
    if (auto lock = base::FileLock::try_take(client_lock_path(instance, id))) {
      return {id, std::move(*lock)};
    }
  }
  base::fail("instance {} already has {} compute services", instance.name(), kMaxClients);
}

kernels::Matrix Client::dense(families::WeightId id) const {
  return weights_.plan().dense.at(id).placed(weights_.at(weights_.layout().dense[id]));
}

const char* Client::why_outdated() const {
  if (weights_.facts().damage.count != damage_) return "weights in RAM were damaged";
  return weights_.is_retired() ? "another service is of another release" : nullptr;
}

bool Client::vouch(const std::function<bool()>& goes_on) {
  WeightHeader& header = weights_.header();
  for (std::uint32_t seen = header.arrivals.count(); header.has_unchecked;
       seen = header.arrivals.count()) {
    if (why_outdated() != nullptr || !goes_on()) return false;
    header.awaits_checks = true;
    wake_loader();
    header.arrivals.wait(seen, std::chrono::milliseconds(50));
  }
  return why_outdated() == nullptr;
}

void Client::await_repairs() {
  for (damage_ = weights_.facts().damage.count; damage_ % 2 != 0 && !weights_.is_retired();
       damage_ = weights_.facts().damage.count)
    doze();
}

// A loan may lie in slots that are to go.
void Client::allot(const base::BudgetOptions& options) {
  if (weights_.is_allotted_for(options)) return;
  const Budget budget = weights_.plan_budget(options);
  if (!std::ranges::equal(budget.slots,
                          std::span(weights_.header().slots).first(budget.slots.size()),
                          std::greater_equal()))
    loan_.give_back();
  weights_.allot(budget);
  wake_loader();
}

void Client::lend_to_towers(bool lends) {
  WeightHeader& header = weights_.header();
  header.allotment |= 1;
  header.slots = lends ? header.slots_beside_towers : header.usual_slots;
  ++header.allotment;
  wake_loader();
}

bool Client::is_left_to_worker(std::uint32_t layer, std::uint32_t expert, Use use) const {
  return is_on_worker_ && is_on_worker_(layer, expert, use) &&
         !weights_.resident(weights_.experts().first_of_layer(layer) + expert);
}

bool Client::lacks_any_of(std::uint32_t layer, Use use) const {
  for (std::uint32_t expert = 0; expert < weights_.plan().layers[layer].experts.size(); ++expert) {
    const ExpertId id = weights_.experts().first_of_layer(layer) + expert;
    if (!weights_.resident(id) && !in_vram(id) && !is_left_to_worker(layer, expert, use))
      return true;
  }
  return false;
}

void Client::prefetch(std::uint32_t layer, std::span<const std::uint32_t> experts, Use use) {
  auto& prefetch = std::get<wire::Prefetch>(prefetch_);
  prefetch.streaming = use == Use::kStream;
  prefetch.experts.clear();
  for (const std::uint32_t expert : experts) {
    assert(expert < weights_.plan().layers[layer].experts.size());
    const ExpertId id = weights_.experts().first_of_layer(layer) + expert;
    if (in_vram(id) || is_left_to_worker(layer, expert, use)) continue;
    prefetch.experts.push_back(id);
    if (!weights_.directory().find(id).placed && !std::ranges::binary_search(held_, id))
      is_counted_[id] = false;
  }
  // A read-ahead with nothing left to read still tells which experts have been used.
  if (!(prefetch.streaming && read_ahead_layer_ == layer) &&
      std::ranges::all_of(prefetch.experts, [&](ExpertId id) { return weights_.resident(id); })) {
    return;
  }
  (prefetch.streaming ? read_ahead_pending_ : prefetch_pending_) = true;
  if (prefetch.streaming) read_ahead_layer_ = layer;
  loader_.send(prefetch_);
}

bool Client::hold(ExpertId id) {
  weights_.directory().hold(seat_.id, id);
  if (weights_.resident(id)) return true;
  let_go(id);
  return false;
}

void Client::let_go(ExpertId id) {
  weights_.directory().let_go(seat_.id, id);
  tell_of_dropped_pins();
}

void Client::set_in_vram(ExpertId id, bool in_vram) {
  weights_.directory().set_in_vram(seat_.id, id, in_vram);
  if (in_vram) area().routing.push(RoutingRing::kMovedToVram, {&id, 1});
}

bool Client::is_alone() const {
  for (ClientId id = 0; id < kMaxClients; ++id) {
    if (id != seat_.id && !base::FileLock::try_take(client_lock_path(instance_, id))) return false;
  }
  return true;
}

void Client::tell_of_dropped_pins() {
  if (weights_.header().loader_needs_slot.exchange(false)) loader_.send(wire::Wake{});
}

Client::Lease::Lease(Client& client, std::uint32_t layer, std::span<const std::uint32_t> experts,
                     Use use)
    : client_(client), layer_(layer), first_(client.weights_.experts().first_of_layer(layer_)) {
  assert(client.held_.empty());  // one lease at a time
  assert(std::ranges::adjacent_find(experts, std::greater_equal()) == experts.end());
  assert(experts.empty() || experts.back() < client.weights_.plan().layers[layer].experts.size());
  std::size_t misses = 0;
  client.routed_.clear();
  client.in_vram_.clear();
  client.on_workers_.clear();
  for (const std::uint32_t expert : experts) {
    const ExpertId id = client.routed_.emplace_back(first_ + expert);
    if (client.in_vram(id) || client.is_left_to_worker(layer, expert, use)) {
      (client.in_vram(id) ? client.in_vram_ : client.on_workers_).push_back(expert);
      continue;
    }
    client.held_.push_back(id);
    client.weights_.directory().pin(client.seat_.id, id);
    const bool prefetched =
        client.weights_.directory().find(id).prefetched && !client.is_counted_[id];
    if (prefetched) ++client.weights_.header().prefetches_used;
    client.prefetch_pending_ |= prefetched && use == Use::kStream;  // so that it counts only once
    if (!prefetched && client.weights_.resident(id)) continue;
    ++misses;
    client.is_counted_[id] = true;
  }
  if (use == Use::kDecode) client.area().routing.push(layer, client.routed_);
  client.area().failure = ReadFailure{};
  client.fetch().serial = client.area().last_serial % UINT32_MAX + 1;
  client.area().last_serial = client.fetch().serial;
  client.fetch().streaming = use == Use::kStream;
  fetch_missing();

  client.weights_.header().misses += misses;
  client.weights_.header().hits += experts.size() - misses;
  if (use == Use::kDecode) {
    client.decode_misses_ += misses;
    client.decode_hits_ += experts.size() - misses;
  }
}

// Pins remain only if the step was abandoned. The loader notices at its next tick.
Client::Lease::~Lease() {
  for (const ExpertId id : client_.held_) client_.weights_.directory().unpin(client_.seat_.id, id);
  client_.held_.clear();
  client_.has_waited_in_vain_ = false;
}

void Client::Lease::take_back(std::uint32_t expert) {
  const ExpertId id = first_ + expert;
  assert(!has(expert));
  client_.held_.insert(std::ranges::lower_bound(client_.held_, id), id);
  client_.weights_.directory().pin(client_.seat_.id, id);
  --client_.fetch_epoch_;  // so that the next wait asks for what is missing
}

bool Client::Lease::has(std::uint32_t expert) const {
  return std::ranges::binary_search(client_.held_, first_ + expert);
}

void Client::Lease::fetch_missing() {
  client_.fetch_epoch_ = client_.weights_.header().loader_epoch;
  std::vector<ExpertId>& missing = client_.fetch().experts;
  missing.clear();
  std::ranges::copy_if(client_.held_, std::back_inserter(missing),
                       [&](ExpertId id) { return !client_.weights_.resident(id); });
  const bool ends_prefetch = std::exchange(client_.prefetch_pending_, false);
  const bool ends_read_ahead =
      client_.fetch().streaming && std::exchange(client_.read_ahead_pending_, false);
  if (ends_prefetch || ends_read_ahead || !missing.empty()) client_.loader_.send(client_.fetch_);
}

void Client::Lease::check_for_failure() const {
  const ReadFailure failure = client_.area().failure;
  if (failure.serial != client_.fetch().serial) return;
  fail_to_read(client_.weights_.plan().files.at(failure.file), failure.error_number,
               fmt::format("expert {} of layer {}", client_.area().failed_expert - first_, layer_));
}

template <typename IsReady>
std::span<const std::uint32_t> Client::Lease::wait_for(IsReady is_ready,
                                                       std::chrono::milliseconds patience) {
  WeightHeader& header = client_.weights_.header();
  const std::uint32_t seen = header.arrivals.count();
  check_for_failure();
  if (header.loader_epoch != client_.fetch_epoch_) fetch_missing();
  const auto collect = [&] {
    client_.ready_.clear();
    for (const ExpertId id : client_.held_) {
      if (is_ready(id)) client_.ready_.push_back(id - first_);
    }
  };
  collect();
  if (client_.ready_.empty()) {
    header.arrivals.wait(seen, patience);
    collect();
  }
  client_.has_waited_in_vain_ = client_.ready_.empty() && patience.count() > 0;
  return client_.ready_;
}

std::span<const std::uint32_t> Client::Lease::ready(std::chrono::milliseconds patience,
                                                    std::size_t parts) {
  const WeightStore& weights = client_.weights_;
  const auto has_parts = [&](ExpertId id) {
    const ExpertTable& experts = weights.experts();
    return weights.directory().find(id).holds(
        experts.ranges_before(id, std::min(parts, experts.parts(id).size())));
  };
  return wait_for(has_parts, patience);
}

std::span<const std::uint32_t> Client::Lease::whole(std::span<const std::uint32_t> experts,
                                                    std::chrono::milliseconds patience) {
  const auto is_whole = [&](ExpertId id) {
    return std::ranges::binary_search(experts, id - first_) && client_.weights_.resident(id);
  };
  return wait_for(is_whole, patience);
}

kernels::Matrix Client::Lease::part(std::uint32_t expert, std::size_t part) const {
  assert(has(expert));  // without its pin, the slot may be another expert's by now
  const ExpertId id = first_ + expert;
  return client_.weights_.part(id, part, client_.weights_.directory().find(id));
}

void Client::Lease::release(std::span<const std::uint32_t> experts) {
  for (const std::uint32_t expert : experts) {
    assert(has(expert));
    client_.weights_.directory().unpin(client_.seat_.id, first_ + expert);
    std::erase(client_.held_, first_ + expert);
  }
  client_.tell_of_dropped_pins();
}

}  // namespace larder::store
