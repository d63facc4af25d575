#include "services/compute/experts/worker_link.h"

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/base/options.h"
#include "shared/store/share_identity.h"

namespace larder::compute {
namespace {

using policy::Clock;
using std::chrono::milliseconds;

constexpr milliseconds kJoinEvery{1000};
constexpr milliseconds kCheckInEvery{50};
constexpr const char* kJoining = "it is being asked to join";

base::Share share_of(const wire::Welcome& welcome) {
  return {welcome.first_part, welcome.last_part, welcome.parts};
}

}  // namespace

WorkerLink::WorkerLink(const std::string& address, const std::optional<wire::Key>& key,
                       const families::Model& model, const store::WeightStore& weights,
                       std::uint32_t most_rows)
    : model_(model),
      weights_(weights),
      most_rows_(most_rows),
      socket_(address, key),
      status_{.address = address, .reason = kJoining} {}

void WorkerLink::tend() {
  while (open_join_ && receive(milliseconds(0))) {  // those of jobs that were given up
  }
  const Clock::time_point now = Clock::now();
  if (!open_join_ && now >= next_join_) {
    if (socket_.send(wire::Join{++serial_})) {
      open_join_ = serial_;
      give_up_ = now + kLongestSilence;
    } else if (status_.is_on) {
      turn_off("the connection is lost");
    }
  }
  if (now > give_up_ && (open_join_ || now >= next_join_)) {
    turn_off(
        "it does not answer; it must be running, of a release after 0.1.0, and with this "
        "worker-key");
    socket_.reconnect();
  }
  for (std::size_t use = 0; use < takes_.size(); ++use)
    takes_[use] = status_.is_on && !patience_[use].is_resting(now);
}

std::optional<wire::Results> WorkerLink::receive(milliseconds timeout) try {
  while (std::optional<wire::Message> message = socket_.receive(timeout)) {
    if (auto* results = std::get_if<wire::Results>(&*message)) return std::move(*results);
    if (const auto* welcome = std::get_if<wire::Welcome>(&*message)) meet(*welcome);
    timeout = {};
  }
  return std::nullopt;
} catch (const base::Error& error) {
  turn_off(error.what());
  return std::nullopt;
}

std::optional<std::string> WorkerLink::objection(const wire::Welcome& welcome) {
  if (welcome.numerics != kernels::kNumericsVersion) {
    return fmt::format("it has numerics version {}, and this program {}", welcome.numerics,
                       kernels::kNumericsVersion);
  }
  const base::Share share = share_of(welcome);
  if (!share.is_valid()) return "its share makes no sense";
  if (!identity_ || base::print_share(share) != base::print_share(share_)) {
    if (status_.is_on) return "it now has another share";
    share_ = share;
    identity_ = store::share_identity(model_, weights_, share);
  }
  if (welcome.identity != identity_) return "it holds another checkpoint's experts";
  if (welcome.most_rows < most_rows_) return fmt::format("it needs --prefill-chunk {}", most_rows_);
  return std::nullopt;
}

void WorkerLink::meet(const wire::Welcome& welcome) {
  // What it has computed may lie in the KV cache, unless that has been dropped since. The two
  // clocks may round a second apart.
  const std::int64_t now_s = std::time(nullptr);
  if (welcome.damage_found_s &&
      now_s - *welcome.damage_found_s > weights_.facts().damage.found_at_s + 1) {
    base::log_error("worker {} has found its weights damaged in RAM; dropping the KV cache",
                    status_.address);
    weights_.note_damage(now_s - welcome.suspect_s, 2);
  }
  if (welcome.serial != open_join_) return;
  const std::optional<std::string> reason = objection(welcome);
  if (reason) {
    turn_off(*reason);
  } else if (!status_.is_on) {
    status_.is_on = true;
    status_.reason.clear();
    status_.share = base::print_share(share_);
    base::log_info("worker {} has joined, with the share {}", status_.address, status_.share);
  }
  status_.experts = welcome.experts;
  status_.experts_resident = welcome.experts_resident;
  open_join_.reset();
  next_join_ = Clock::now() + kJoinEvery;
}

// Only a later Join counts, which the worker answers once it is through with all earlier work.
void WorkerLink::turn_off(const std::string& reason) {
  if (reason != status_.reason)
    base::log_warning("going on without worker {}: {}", status_.address, reason);
  status_.is_on = false;
  status_.reason = reason;
  takes_ = {};
  open_join_.reset();
  give_up_ = Clock::now() + kLongestSilence;
}

void WorkerLink::send_job() {
  job().serial = ++serial_;
  job().identity = identity_.value();
  if (!socket_.send(job_)) turn_off("the connection is lost");
}

std::optional<wire::FloatBytes> WorkerLink::collect(std::uint64_t bytes, Clock::time_point start,
                                                    Clock::duration local,
                                                    const std::function<void()>& check_in) {
  policy::Patience& patience = patience_[job().streaming ? 1 : 0];
  const Clock::time_point own_start = Clock::now(), end = start + patience.limit(local);
  while (status_.is_on) {
    const auto left = std::chrono::ceil<milliseconds>(end - Clock::now());
    const std::optional<wire::Results> results =
        receive(std::clamp(left, milliseconds(0), kCheckInEvery));
    const bool came = results && results->serial == job().serial;
    if (!came && left > milliseconds(0)) {
      check_in();
      continue;
    }
    const Clock::time_point now = Clock::now();
    patience.record(local, now - (came ? own_start : start), now);
    if (came && results->outputs.size() != bytes) {
      turn_off(results->error.empty() ? "its results have another size" : results->error);
      break;
    }
    if (patience.is_resting(now)) turn_off("it is slower than the local disk");
    if (!came) break;
    status_.assignments += job().rows.size();
    return results->outputs;
  }
  ++status_.fallbacks;
  return std::nullopt;
}

}  // namespace larder::compute
