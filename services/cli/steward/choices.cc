// The steward's choice of its next change: which model to start, to unload or to resize.
#include <algorithm>

#include "services/cli/steward/steward.h"
#include "services/cli/terminal/output.h"
#include "shared/base/log.h"
#include "shared/roster/words.h"

namespace larder::cli {
namespace {

// Since a model's last request.
constexpr std::chrono::seconds kInUseFor{10};
constexpr std::chrono::minutes kStaleAfter{15};

constexpr std::size_t kMostNewcomers = 3;  // that wait for memory, each with a small process
constexpr std::uint64_t kMostPartNumber = 999'999;

}  // namespace

std::vector<Claimant> Steward::claims_of(std::span<Runner* const> runners) const {
  std::vector<Claimant> claims;
  for (const Runner* runner : runners) {
    claims.push_back({runner->needs()});
    if (first_lease_on(*runner) < leases_.size()) continue;
    claims.back().use =
        Runner::Clock::now() - runner->last_used < kStaleAfter ? Use::kRecent : Use::kStale;
  }
  return claims;
}

Steward::Change Steward::choose_change() {
  std::vector<Runner*> loaded, newcomers;
  for (Runner& runner : runners_) {
    const bool is_new = runner.stage() == Stage::kMeasuring || runner.stage() == Stage::kMeasured;
    if (is_new && first_lease_on(runner) == leases_.size()) return [&runner] { runner.stop(); };
    (is_new ? newcomers : loaded).push_back(&runner);
  }
  if (std::ranges::any_of(runners_, [](const Runner& runner) {
        return runner.stage() == Stage::kMeasuring || runner.stage() == Stage::kResizing ||
               runner.stage() == Stage::kStopping;
      }))
    return {};
  if (Change start = newcomers.empty() ? choose_start() : Change()) return start;
  // A busy one that is awaited stays the one to go, or two could take turns for ever.
  std::ranges::sort(loaded, {}, [this](const Runner* runner) {
    const std::size_t first = first_lease_on(*runner);
    return std::tuple(first == leases_.size(), runner->is_awaited, first,
                      -runner->last_used.time_since_epoch());
  });
  Runner* newcomer = newcomers.empty() ? nullptr : newcomers.front();
  if (Change unloading = choose_unloading(loaded, newcomer)) return unloading;
  if (std::ranges::none_of(loaded, &Runner::is_awaited))
    return choose_resizing(std::move(loaded), newcomer);
  return newcomer != nullptr ? choose_overtaking(std::move(loaded), newcomers) : Change();
}

// While the first newcomer waits for a busy model, a later one loads if it fits beside either.
Steward::Change Steward::choose_overtaking(std::vector<Runner*> loaded,
                                           std::span<Runner* const> newcomers) {
  std::uint64_t now = 0, then = newcomers.front()->needs().least;
  for (const Runner* runner : loaded) {
    now += runner->needs().least;
    then += runner->is_awaited ? 0 : runner->needs().least;
  }
  for (Runner* later : newcomers.subspan(1)) {
    if (std::max(now, then) + later->needs().least <= total_bytes_ &&
        loaded.size() + 1 < kMostLoadedModels)
      return choose_resizing(std::move(loaded), later);
  }
  return newcomers.size() < kMostNewcomers ? choose_start() : Change();
}

Steward::Change Steward::choose_start() {
  const auto lease = std::ranges::find_if(leases_, [this](const Lease& one) {
    return !one.model.empty() && find_runner(one.model) == nullptr;
  });
  if (lease == leases_.end()) return {};
  return [this, lease] {
    shelf_.look_again();  // a download may have been updated or removed
    const auto item = std::ranges::find(shelf_.items(), lease->model,
                                        [](const Shelf::Item& one) { return one.card.name; });
    if (item != shelf_.items().end()) {
      runners_.emplace_back(*item, instance_.part(starts_++ % kMostPartNumber + 1), settings_,
                            total_bytes_);
      return;
    }
    publish();
    lease->say(roster::words::kUnknown);
    leases_.erase(lease);
  };
}

Steward::Change Steward::choose_unloading(std::span<Runner* const> loaded, const Runner* newcomer) {
  const std::vector<std::size_t> chosen =
      choose_unloaded(total_bytes_, claims_of(loaded),
                      newcomer != nullptr ? std::min(newcomer->needs().least, total_bytes_) : 0);
  for (Runner* runner : loaded) runner->is_awaited = false;
  for (const std::size_t index : chosen) {
    Runner& runner = *loaded[index];
    runner.is_awaited = true;
    const std::size_t newcomers_turn = newcomer != nullptr ? first_lease_on(*newcomer) : SIZE_MAX;
    if (first_lease_on(runner) < std::min(newcomers_turn, leases_.size()) ||
        std::ranges::count(leases_, &runner, &Lease::runner) > 0)
      continue;
    return [&runner] {
      base::log_info("unloading {}", printable(runner.name()));
      runner.stop();
    };
  }
  return {};
}

Steward::Change Steward::choose_resizing(std::vector<Runner*> runners, Runner* newcomer) {
  if (newcomer != nullptr) runners.push_back(newcomer);
  std::vector<Claimant> claims = claims_of(runners);
  if (newcomer != nullptr)
    claims.back().needs.least = std::min(claims.back().needs.least, total_bytes_);
  // Models that are used together share evenly, or each request would take the other's cache.
  std::vector<Claimant> weighed = claims;
  const auto is_in_use = [this](const Runner* runner) {
    return first_lease_on(*runner) < leases_.size() ||
           Runner::Clock::now() - runner->last_used < kInUseFor;
  };
  if (newcomer == nullptr && std::ranges::count_if(runners, is_in_use) > 1) {
    for (Claimant& claim : weighed) claim.use = std::max(claim.use, Use::kRecent);
  }
  const std::vector<std::uint64_t> targets = divide_memory(total_bytes_, weighed);
  const std::uint64_t used = used_bytes();
  const auto give = [this](Runner* runner, std::uint64_t bytes) -> Change {
    return [this, runner, bytes] {
      const bool is_new = runner->stage() == Stage::kMeasured;
      base::log_info("{} {} {}", is_new ? "loading" : "giving", printable(runner->name()),
                     (is_new ? "into " : "") + base::format_bytes(bytes));
      runner->set_share(bytes);
      if (!is_new) return;
      publish();
      std::ranges::find(leases_, runner->name(), &Lease::model)->say(roster::words::kLoading);
    };
  };
  // The newcomer comes first, since it cannot serve at all.
  bool lacks_room = used > total_bytes_;
  for (std::size_t i = runners.size(); !lacks_room && i-- > 0;) {
    const std::uint64_t share = runners[i]->share_bytes();
    const auto is_enough = [&](std::uint64_t bytes) {
      return is_near_enough(total_bytes_, claims[i].needs, bytes, targets[i]);
    };
    if (claims[i].use != Use::kBusy || runners[i]->stage() == Stage::kLoading ||
        share >= targets[i] || is_enough(share))
      continue;
    const std::uint64_t possible = std::min(targets[i], share + total_bytes_ - used);
    if (is_enough(possible)) return give(runners[i], possible);
    lacks_room = true;
  }
  // The least used one that has more than its target gives that up.
  for (std::size_t i = runners.size(); lacks_room && i-- > 0;) {
    if (runners[i]->stage() == Stage::kReady && runners[i]->share_bytes() > targets[i])
      return give(runners[i], targets[i]);
  }
  return {};
}

}  // namespace larder::cli
