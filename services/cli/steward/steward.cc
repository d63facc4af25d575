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

// For this process, and a runner that is measuring. Each model's share allows for a gateway.
constexpr std::uint64_t kStewardBytes = 32 * base::kMiB;

}  // namespace

void Steward::Lease::say(std::string_view word, std::string_view rest) const {
  socket.send(fmt::format("{}{:.4000}", word, rest));
}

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
    if (swap_lock_) {
      change();
      publish();
      continue;
    }
    swap_lock_ = base::FileLock::try_take(instance_.lock_path("swap"));
    if (!swap_lock_) break;
    follow_swaps();  // one may have ended since the choice
  }
  grant_leases();
  if (std::ranges::all_of(runners_, [](const Runner& runner) {
        return runner.stage() == Stage::kReady || runner.stage() == Stage::kMeasured;
      }))
    swap_lock_.reset();
} catch (const base::Error& error) {
  base::log_error("{}", error.what());
  std::erase_if(leases_, [&](const Lease& lease) {
    if (lease.runner == nullptr) lease.say(roster::words::kFailed, error.what());
    return lease.runner == nullptr;
  });
}

void Steward::follow_swaps() {
  const std::uint64_t before = used_bytes();
  for (Runner& runner : runners_) {
    if (runner.stage() == Stage::kReady) runner.follow_swap();
  }
  if (used_bytes() != before) publish();
  const swap::Record record = swap::read_record(instance_);
  if (total_bytes_ > 0 && record.id == swap_id_) return;
  swap_id_ = record.id;
  settings_ = base::with_values(given_, record.settings);
  own_bytes_ = kStewardBytes;
  // A body with images arrives before the model that allows for it is loaded.
  if (roster::takes_media(roster_, shelf_.is_of_downloads())) {
    const media::Intake intake(settings_.memory, host_);
    own_bytes_ += intake.bytes() - intake.decoder_bytes;
  }
  const std::uint64_t bound =
      std::min(store::memory_bound(settings_.sizing(), host_), host_.ram_bytes);
  total_bytes_ = std::max(bound, own_bytes_ + 1) - own_bytes_;
  for (Runner& runner : runners_) {
    if (runner.stage() == Stage::kMeasured) runner.stop();  // with the earlier settings
  }
  publish();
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
      lease.say(roster::words::kFailed, fmt::format("{}: {}", name, failure));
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
  if (lease.runner != nullptr && word.starts_with(roster::words::kFailed))
    lease.runner->stop(word.substr(roster::words::kFailed.size()));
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
  lease.say(is_use ? roster::words::kUnknown : roster::words::kDone);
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
    lease.say(roster::words::kReady, runner->residence().value().instance);
  }
}

// A loaded model stays listed, whatever has become of its files.
void Steward::publish() {
  roster::Roster roster;
  for (const Shelf::Item& item : shelf_.items()) roster.push_back({item.card});
  const std::uint64_t unassigned = total_bytes_ - std::min(total_bytes_, used_bytes());
  for (const Runner& runner : runners_) {
    auto entry = std::ranges::find(roster, runner.name(),
                                   [](const roster::Entry& one) { return one.card.name; });
    if (entry == roster.end()) entry = roster.emplace(entry);
    *entry = {runner.item().card, runner.residence()};
    if (!entry->residence) continue;
    entry->residence->least_bytes += own_bytes_;
    entry->residence->spare_bytes = unassigned / runners_.size();
  }
  roster::write_roster(instance_, roster);
  roster_ = std::move(roster);
}

std::uint64_t Steward::used_bytes() const {
  std::uint64_t bytes = 0;
  for (const Runner& runner : runners_) bytes += runner.share_bytes();
  return bytes;
}

std::size_t Steward::first_lease_on(const Runner& runner) const {
  return std::distance(leases_.begin(), std::ranges::find(leases_, runner.name(), &Lease::model));
}

Runner* Steward::find_runner(const std::string& model) {
  const auto found = std::ranges::find(runners_, model, &Runner::name);
  return found == runners_.end() ? nullptr : &*found;
}

}  // namespace larder::cli
