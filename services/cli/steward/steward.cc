#include "services/cli/steward/steward.h"

#include <algorithm>

#include "services/cli/terminal/output.h"
#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/base/read_file.h"
#include "shared/base/settings_flags.h"
#include "shared/media/intake.h"
#include "shared/roster/words.h"
#include "shared/store/budget.h"

namespace larder::cli {
namespace {

using Stage = Runner::Stage;

constexpr std::chrono::minutes kStaleAfter{15};
// For this process, and a runner that is measuring. Each model's share allows for a gateway.
constexpr std::uint64_t kStewardBytes = 32 * base::kMiB;
constexpr std::uint64_t kMostPartNumber = 999'999;

void say(const base::LocalSocket& socket, std::string_view word, std::string_view rest = "") {
  socket.send(fmt::format("{}{:.4000}", word, rest));
}

}  // namespace

Steward::Steward(Shelf& shelf, const base::Settings& settings)
    : shelf_(shelf), given_(settings), instance_(settings.instance) {
  base::raise_descriptor_limit();
}

Steward::~Steward() {
  for (Runner& runner : runners_) runner.stop();  // together, and not one after another
}

void Steward::listen(const base::Instance& instance) {
  instance_ = instance;
  swap_lock_.reset();
  publish();
  listener_ = base::LocalSocket::listen(instance.steward_socket_path());
}

std::vector<int> Steward::descriptors() const {
  std::vector<int> all{listener_.value().descriptor()};
  for (const Runner& runner : runners_) all.push_back(runner.descriptor());
  for (const Lease& lease : leases_) all.push_back(lease.socket.descriptor());
  return all;
}

// An error here must not take down the models that are serving.
void Steward::attend() try {
  hear_runners();
  hear_gateways();
  follow_swaps();
  while (const Change change = choose_change()) {
    if (!swap_lock_) swap_lock_ = base::FileLock::try_take(instance_.lock_path("swap"));
    if (!swap_lock_) break;
    change();
    publish();
  }
  grant_leases();
  if (std::ranges::all_of(runners_, [](const Runner& runner) {
        return runner.stage() == Stage::kReady || runner.stage() == Stage::kMeasured;
      }))
    swap_lock_.reset();
} catch (const base::Error& error) {
  base::log_error("{}", error.what());
  std::erase_if(leases_, [&](const Lease& lease) {
    if (lease.runner == nullptr) say(lease.socket, roster::words::kFailed, error.what());
    return lease.runner == nullptr;
  });
}

void Steward::follow_swaps() {
  const swap::Record record = swap::read_record(instance_);
  if (total_bytes_ > 0 && record.id == swap_id_) return;
  swap_id_ = record.id;
  settings_ = base::with_values(given_, record.settings);
  std::uint64_t own_bytes = kStewardBytes;
  // A body with images arrives before the model that allows for it is loaded.
  if (roster::takes_media(roster_, shelf_.is_of_downloads())) {
    const media::Intake intake(settings_.memory, host_);
    own_bytes += intake.bytes() - intake.decoder_bytes;
  }
  const std::uint64_t bound =
      std::min(store::memory_bound(settings_.sizing(), host_), host_.ram_bytes);
  total_bytes_ = std::max(bound, own_bytes + 1) - own_bytes;
  for (Runner& runner : runners_) {
    if (runner.stage() == Stage::kMeasured) runner.stop();  // with the earlier settings
  }
}

void Steward::hear_runners() {
  for (auto runner = runners_.begin(); runner != runners_.end();) {
    const bool has_news = runner->take_news();
    if (runner->stage() != Stage::kEnded) {
      ++runner;
      if (has_news) publish();
      continue;
    }
    const std::string name = runner->name(), failure = runner->failure();
    if (!failure.empty()) base::log_error("{}: {}", printable(name), printable(failure));
    std::list<Lease> failed;
    for (auto lease = leases_.begin(); !failure.empty() && lease != leases_.end();) {
      const auto next = std::next(lease);
      if (lease->model == name) failed.splice(failed.end(), leases_, lease);
      lease = next;
    }
    runner = runners_.erase(runner);
    publish();
    for (const Lease& lease : failed)
      say(lease.socket, roster::words::kFailed, fmt::format("{}: {}", name, failure));
  }
}

void Steward::hear_gateways() {
  const base::LocalSocket& listener = listener_.value();
  while (listener.wait({})) leases_.push_back({listener.accept()});
  leases_.remove_if([this](Lease& lease) { return lease.socket.wait({}) && !hear(lease); });
}

bool Steward::hear(Lease& lease) {
  const std::string word = lease.socket.receive();
  if (lease.runner != nullptr) lease.runner->last_used = Runner::Clock::now();
  if (!lease.model.empty()) return false;
  const bool is_use = word.starts_with(roster::words::kUse);
  const std::string name = is_use ? word.substr(roster::words::kUse.size()) : "";
  if (shelf_.is_of_downloads() && (!is_use || roster::find_named(roster_, name) == nullptr)) {
    shelf_.look_again();
    publish();
  }
  if (const roster::Entry* entry = is_use ? roster::find_entry(roster_, name) : nullptr) {
    lease.model = entry->card.name;
    return true;
  }
  say(lease.socket, is_use ? roster::words::kUnknown : roster::words::kDone);
  return false;
}

void Steward::grant_leases() {
  // Those that came after the request for which a model must go wait behind that.
  bool is_behind = false;
  for (Lease& lease : leases_) {
    if (lease.model.empty() || lease.runner != nullptr) continue;
    Runner* runner = find_runner(lease.model);
    is_behind |= runner != nullptr && runner->stage() == Stage::kMeasured;
    if (runner == nullptr || !runner->serves() || (runner->is_awaited && is_behind)) continue;
    lease.runner = runner;
    say(lease.socket, roster::words::kReady, runner->residence().value().instance);
  }
}

// A loaded model stays listed, whatever has become of its files.
void Steward::publish() {
  roster::Roster roster;
  for (const Shelf::Item& item : shelf_.items()) roster.push_back({item.card});
  for (const Runner& runner : runners_) {
    auto entry = std::ranges::find(roster, runner.name(),
                                   [](const roster::Entry& one) { return one.card.name; });
    if (entry == roster.end()) entry = roster.emplace(entry);
    *entry = {runner.item().card, runner.residence()};
  }
  roster::write_roster(instance_, roster);
  roster_ = std::move(roster);
}

std::size_t Steward::first_lease_on(const Runner& runner) const {
  return std::distance(leases_.begin(), std::ranges::find(leases_, runner.name(), &Lease::model));
}

Runner* Steward::find_runner(const std::string& model) {
  const auto found = std::ranges::find(runners_, model, &Runner::name);
  return found == runners_.end() ? nullptr : &*found;
}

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
  Runner* newcomer = nullptr;
  std::vector<Runner*> loaded;
  for (Runner& runner : runners_) {
    const Stage stage = runner.stage();
    const bool is_new = stage == Stage::kMeasuring || stage == Stage::kMeasured;
    if (is_new && first_lease_on(runner) == leases_.size()) return [&runner] { runner.stop(); };
    if (stage == Stage::kMeasured) newcomer = &runner;
    if (!is_new) loaded.push_back(&runner);
  }
  if (std::ranges::any_of(runners_, [](const Runner& runner) {
        return runner.stage() == Stage::kMeasuring || runner.stage() == Stage::kResizing ||
               runner.stage() == Stage::kStopping;
      }))
    return {};
  if (Change start = newcomer == nullptr ? choose_start() : Change()) return start;
  // A busy one that is awaited stays the one to go, or two could take turns for ever.
  std::ranges::sort(loaded, {}, [this](const Runner* runner) {
    const std::size_t first = first_lease_on(*runner);
    return std::tuple(first == leases_.size(), runner->is_awaited, first,
                      -runner->last_used.time_since_epoch());
  });
  if (Change unloading = choose_unloading(loaded, newcomer)) return unloading;
  if (std::ranges::any_of(loaded, &Runner::is_awaited)) return {};
  return choose_resizing(std::move(loaded), newcomer);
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
    say(lease->socket, roster::words::kUnknown);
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
  const std::vector<std::uint64_t> targets = divide_memory(total_bytes_, claims);
  std::uint64_t used = 0;
  for (const Runner* runner : runners) used += runner->share_bytes();
  const auto give = [this](Runner* runner, std::uint64_t bytes) -> Change {
    return [this, runner, bytes] {
      const bool is_new = runner->stage() == Stage::kMeasured;
      base::log_info("{} {} {}", is_new ? "loading" : "giving", printable(runner->name()),
                     (is_new ? "into " : "") + base::format_bytes(bytes));
      runner->set_share(bytes);
      if (!is_new) return;
      publish();
      say(std::ranges::find(leases_, runner->name(), &Lease::model)->socket,
          roster::words::kLoading);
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
