#include "services/cli/client/compute_line.h"

#include <csignal>
#include <utility>

#include "services/cli/terminal/stop_signals.h"
#include "shared/base/error.h"

namespace larder::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPoll{100};
constexpr std::chrono::seconds kStatusPatience{60};

template <typename Status>
Status ask(const base::Instance& instance, std::string_view service) {
  wire::Client client(instance.endpoint(service));
  client.send(wire::StatusQuery{});
  for (const auto end = Clock::now() + kStatusPatience; Clock::now() < end; check_stop_signals()) {
    if (const auto message = client.receive(kPoll)) return std::get<Status>(*message);
  }
  base::fail("the {} service does not answer", service);
}

}  // namespace

ComputeLine::ComputeLine(base::Instance instance)
    : instance_(std::move(instance)),
      requests_(instance_.endpoint("compute")),
      started_(compute_status()) {}

wire::ComputeStatus ComputeLine::compute_status() const {
  return ask<wire::ComputeStatus>(instance_, "compute");
}

wire::LoaderStatus ComputeLine::loader_status() const {
  return ask<wire::LoaderStatus>(instance_, "loader");
}

void ComputeLine::generate(const wire::Generate& request,
                           const std::function<void(const wire::Message&)>& take) {
  requests_.send(request);
  for (;; check_stop_signals()) {
    const auto message = requests_.receive(kPoll);
    if (!message) {
      if (::kill(started_.pid, 0) != 0) base::fail("the compute service has died");
    } else if (const auto* finished = std::get_if<wire::Finished>(&*message)) {
      if (finished->reason != wire::Finish::kLength) base::fail("{}", finished->error);
      return;
    } else {
      take(*message);
    }
  }
}

}  // namespace larder::cli
