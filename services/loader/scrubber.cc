#include "services/loader/scrubber.h"

#include <algorithm>

#include "shared/base/log.h"
#include "shared/checkpoint/input_file.h"

namespace larder::loader {
namespace {

using policy::Clock;

// Of one core. A new loader's first pass is quicker, since a crash may have come before it.
constexpr double kBusyShare = 0.005;
constexpr double kIdleShare = 0.02;
constexpr double kFirstPassShare = 0.2;
constexpr std::chrono::duration<double> kMostCredit{0.05};
constexpr std::chrono::seconds kPassEvery{1};  // at most
// Damage seldom comes alone, and each find costs the KV cache. So the search goes on at full speed
// for this long, before compute starts again.
constexpr std::chrono::seconds kSearch{2};
constexpr std::chrono::seconds kRepairEvery{1};

std::optional<std::vector<std::byte>> read_checked(const checkpoint::File& file,
                                                   checkpoint::FileRange range,
                                                   store::Checksums checksums) try {
  std::vector<std::byte> own;
  checkpoint::InputFile(file).read_each({&range, 1}, [&](std::size_t, std::string_view text) {
    std::ranges::copy(std::as_bytes(std::span(text)), std::back_inserter(own));
  });
  return checksums.allow(range, own.data()) ? std::optional(std::move(own)) : std::nullopt;
} catch (const base::Error& error) {
  base::log_debug("{}", error.what());
  return std::nullopt;
}

}  // namespace

Scrubber::Scrubber(const store::WeightStore& weights, ExpertCache& cache, const Drives& drives,
                   const kernels::Kernels& kernels, Clock::duration read_timeout)
    : weights_(weights),
      cache_(cache),
      drives_(drives),
      placer_(weights, kernels),
      damage_(weights.facts().damage),
      timeout_(read_timeout) {}

std::string Scrubber::name_of(std::uint64_t unit) const {
  if (unit < placer_.batches())
    return fmt::format("a dense weight at byte {} of its file", placer_.stored(unit).range.offset);
  const store::ExpertId id = unit - placer_.batches();
  std::size_t layer = 0;
  while (weights_.experts().first_of_layer(layer + 1) <= id) ++layer;
  return fmt::format("expert {} of layer {}", id - weights_.experts().first_of_layer(layer), layer);
}

bool Scrubber::is_intact(std::uint64_t unit) const {
  if (unit < placer_.batches()) return placer_.is_intact(unit);
  const store::ExpertId id = unit - placer_.batches();
  const store::Placement placement = weights_.directory().find(id);
  if (placement.repacked) {
    std::uint64_t sum = 0;
    for (std::size_t part = 0; part < weights_.experts().parts(id).size(); ++part)
      sum = weights_.repacked_sum(id, part, placement.slot, sum);
    return sum == weights_.stored_experts()[id].repacked_sum;
  }
  for (std::size_t i = 0; const checkpoint::FileRange& range : weights_.experts().ranges(id)) {
    if ((placement.ready_ranges >> i & 1) != 0 &&
        !weights_.checksums().allow(range, weights_.range_at(id, i, placement.slot))) {
      return false;
    }
    ++i;
  }
  return true;
}

// The count is raised before anyone can hear of the damage.
void Scrubber::check(std::uint64_t unit) {
  if (is_intact(unit)) return;
  damage_.unit = unit;
  is_repaired_ = false;
  if (damage_.count % 2 == 0) {
    weights_.note_damage(damage_.clean_at_s, 1);
    search_until_ = Clock::now() + kSearch;
    left_to_search_ = units();
  }
  base::log_error("{} is damaged in RAM; reading it again, and dropping the KV cache",
                  name_of(unit));
}

void Scrubber::check_next() {
  if (next_ == 0) {
    pass_began_s_ = std::time(nullptr);
    next_pass_ = Clock::now() + kPassEvery;
  }
  check(next_);
  if (++next_ < units()) return;
  next_ = 0;
  is_first_pass_ = false;
  damage_.clean_at_s = pass_began_s_;
  ++weights_.facts().scrubs;
}

// The original first.
std::vector<Copies::Copy> Scrubber::sources(const checkpoint::FileRange& range) const {
  const Copies& copies = drives_.copies();
  std::vector<Copies::Copy> all{copies.originals().copies()[range.file]};
  for (std::size_t drive = 0; drive < copies.drives().size(); ++drive) {
    const Copies::Copy* copy =
        copies.find_on(drive, range.file, {range.offset, range.offset + range.bytes});
    if (copy != nullptr && !(*copy)->is_original) all.push_back(*copy);
  }
  std::erase_if(all, [this](const Copies::Copy& copy) { return hung_.contains(copy->drive); });
  return all;
}

// True once `bytes` has the range, as its checksum says.
bool Scrubber::fetch(const checkpoint::FileRange& range, std::optional<Bytes>& bytes) {
  if (bytes || range.bytes == 0) return true;
  const auto has_ended = [](const auto& future) {
    return future.wait_for(Clock::duration()) == std::future_status::ready;
  };
  std::erase_if(hung_, [&](const auto& each) { return has_ended(each.second); });
  const std::vector<Copies::Copy> all = sources(range);
  if (!reading_.valid()) {
    if (all.empty() || Clock::now() < next_repair_) return false;
    source_ = all[attempts_++ % all.size()];
    give_up_ = Clock::now() + timeout_;
    reading_ = std::async(std::launch::async, read_checked, source_->place.file, range,
                          weights_.checksums());
  }
  int error_number = ETIMEDOUT;
  if (has_ended(reading_)) {
    bytes = reading_.get();
    if (bytes) return true;
    error_number = EBADMSG;
  } else if (Clock::now() > give_up_) {
    hung_.emplace(source_->drive, std::move(reading_));
  } else {
    return false;
  }
  if (attempts_ <= all.size())
    base::log_error("{}",
                    store::read_error(source_->place.file, error_number, name_of(damage_.unit)));
  if (attempts_ >= all.size()) {
    fault_ = error_number;
    next_repair_ = Clock::now() + kRepairEvery;
  }
  return false;
}

bool Scrubber::repair(std::uint64_t unit) {
  if (unit >= placer_.batches()) return cache_.read_again(unit - placer_.batches());
  const families::StoredMatrix stored = placer_.stored(unit);
  if (!fetch(stored.range, numbers_) || !fetch(stored.scales, scales_)) return false;
  placer_.place(unit, stored.view(numbers_.value().data(), scales_ ? scales_->data() : nullptr));
  numbers_ = scales_ = std::nullopt;
  attempts_ = 0;
  fault_.reset();
  return true;
}

void Scrubber::mend() {
  if (!is_repaired_) {
    is_repaired_ = repair(damage_.unit);
    if (!is_repaired_) return;
    ++weights_.facts().repairs;
  }
  for (; left_to_search_ > 0 && Clock::now() < search_until_; --left_to_search_) {
    check_next();
    if (!is_repaired_) return;
  }
  ++damage_.count;
}

bool Scrubber::advance() {
  const auto is_damaged = [this] { return damage_.count % 2 != 0; };
  while (!is_damaged()) {
    const std::optional<store::ExpertId> suspect = cache_.take_suspect();
    if (!suspect) break;
    check(placer_.batches() + *suspect);
  }
  if (is_damaged()) {
    mend();
    return is_damaged() && !fault_;
  }
  if (cache_.is_reading()) return false;  // an arrival would wait
  Clock::time_point now = Clock::now();
  const double share = !cache_.is_idle() ? kBusyShare
                       : is_first_pass_  ? kFirstPassShare
                                         : kIdleShare;
  credit_ =
      std::min<std::chrono::duration<double>>(credit_ + share * (now - last_turn_), kMostCredit);
  while (credit_.count() > 0 && (next_ > 0 || now >= next_pass_) && !is_damaged()) {
    check_next();
    const Clock::time_point start = std::exchange(now, Clock::now());
    credit_ -= now - start;
  }
  last_turn_ = now;
  return is_damaged();
}

}  // namespace larder::loader
