#include "services/cli/swapping/replacement.h"

#include <poll.h>

#include <algorithm>
#include <vector>

#include "services/cli/supervisor/claim.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "shared/base/error.h"
#include "shared/base/local_socket.h"
#include "shared/swap/words.h"

namespace larder::cli {
namespace {

namespace words = swap::words;
using Clock = std::chrono::steady_clock;

// For a service that is restarting.
constexpr std::chrono::seconds kConnectPatience{5};
constexpr std::chrono::milliseconds kBetweenTries{10};

// A client must have left before its loader does, or it could never reach a commit.
constexpr const char* kOrder[] = {"compute", "worker", "loader", "gateway"};

struct Party {
  std::string service;
  base::LocalSocket socket;
  std::vector<std::string> heard;

  // What followed the word.
  std::optional<std::string> find(std::string_view word) const {
    const auto found = std::ranges::find_if(
        heard, [&](const std::string& text) { return text.starts_with(word); });
    return found != heard.end() ? std::optional(found->substr(word.size())) : std::nullopt;
  }
};

std::optional<base::LocalSocket> reach(const base::Instance& instance, const std::string& service) {
  for (const auto end = Clock::now() + kConnectPatience; Clock::now() < end;
       pause_for(kBetweenTries)) {
    require_running(instance);
    auto socket = base::LocalSocket::connect(instance.swap_socket_path(service));
    if (socket && socket->wait(kConnectPatience) && socket->receive() == words::kAccepted)
      return socket;
  }
  return std::nullopt;
}

class Replacement {
 public:
  Replacement(const base::Instance& instance, const swap::Record& offer)
      : instance_(instance), offer_(offer) {
    for (const std::string service : kOrder) {
      if (!offer.replaced.contains(service)) continue;
      auto socket = reach(instance, service);
      if (!socket) {
        base::fail(
            "instance '{}' has no {} service that answers; try again once it is ready. If it is of "
            "release 0.1.0, stop it and start it again",
            instance.name(), service);
      }
      parties_.push_back({service, std::move(*socket)});
    }
  }

  // Only now that all have answered, since a service that starts withdraws it.
  std::map<std::string, pid_t> run() {
    swap::write_offer(instance_, offer_);
    try {
      prepare();
    } catch (...) {
      undo();
      throw;
    }
    std::map<std::string, pid_t> pids;
    for (const Party& party : parties_) party.socket.send(words::kDecided);
    for (const Party& party : parties_) {
      party.socket.receive();  // one that has died instead is restarted as the new program
      pids[party.service] = std::stoi(party.find(words::kServing).value());
    }
    return pids;
  }

 private:
  void prepare() {
    for (const Party& party : parties_) party.socket.send(offer_.id);
    for (const Party& party : parties_) await(party, words::kReady);
    for (const Party& party : parties_) {
      party.socket.send(words::kGo);
      await(party, words::kLeft);
    }
    for (const Party& party : parties_) await(party, words::kServing);
    if (!swap::accept_offer(instance_, offer_.id))
      fail("a service restarted during the swap, or gave up on it; try again");
  }

  // Every service is heard meanwhile, since this one may be waiting for one that has failed.
  void await(const Party& speaker, std::string_view word) {
    std::vector<pollfd> watched;
    watched.reserve(parties_.size());
    for (const Party& party : parties_) watched.push_back({party.socket.descriptor(), POLLIN, 0});
    while (!speaker.find(word)) {
      if (::poll(watched.data(), watched.size(), -1) < 0 && errno != EINTR)
        base::fail_errno("cannot wait for the services");
      hear_all();
      if (!find_failure()) continue;
      hear_all();  // the cause was sent before any that follows from it
      fail(find_failure().value());
    }
  }

  void hear_all() {
    for (Party& party : parties_) {
      if (party.socket.wait({})) party.heard.push_back(party.socket.receive());
    }
  }

  std::optional<std::string> find_failure() const {
    std::optional<std::string> failure;
    for (const Party& party : parties_) {
      const std::optional<std::string> reason = party.find(words::kFailed);
      if (!reason && std::ranges::count(party.heard, "") > 0)
        return fmt::format("{} died during the swap, and is being restarted; try again",
                           party.service);
      if (!reason) continue;
      failure = fmt::format("cannot swap {} to {}: {}", party.service,
                            offer_.programs.at(party.service), *reason);
      if (reason != words::kGivenUp) break;
    }
    return failure;
  }

  [[noreturn]] static void fail(const std::string& cause) {
    base::fail("{}. The instance goes on serving with its old programs and settings",
               printable(cause));
  }

  // Returns once the old services answer again.
  void undo() {
    swap::withdraw_offer(instance_, offer_.id);
    std::vector<std::string> services;
    for (const Party& party : std::exchange(parties_, {})) services.push_back(party.service);
    for (const std::string& service : services) {
      if (instance_.any_service_runs()) reach(instance_, service);
    }
  }

  const base::Instance& instance_;
  const swap::Record& offer_;
  std::vector<Party> parties_;
};

}  // namespace

std::set<std::string> services_of(const base::Instance& instance) {
  if (std::filesystem::exists(instance.swap_socket_path("worker"))) return {"loader", "worker"};
  if (instance.is_part()) return {"loader", "compute"};
  if (has_steward(instance)) return {"gateway"};
  return {"loader", "compute", "gateway"};
}

std::map<std::string, pid_t> replace_services(const base::Instance& instance,
                                              const swap::Record& offer) {
  return Replacement(instance, offer).run();
}

}  // namespace larder::cli
