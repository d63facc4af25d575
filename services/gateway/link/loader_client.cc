#include "services/gateway/link/loader_client.h"

#include <utility>

namespace larder::gateway::link {
namespace {

constexpr std::chrono::seconds kSilence(10);
constexpr std::chrono::seconds kSwapSilence(5);

}  // namespace

LoaderClient::LoaderClient(http::Loop& loop, std::string endpoint,
                           std::chrono::milliseconds poll_every)
    : poll_every_(poll_every),
      silence_(loop),
      next_poll_(loop),
      link_(
          loop, std::move(endpoint), [this](const wire::Message& message) { receive(message); },
          [this] { lose(); }) {}

void LoaderClient::receive(const wire::Message& message) {
  if (const auto* status = std::get_if<wire::LoaderStatus>(&message)) settle(*status);
  is_leaving_ = std::holds_alternative<wire::Leaving>(message);
}

// Each connection begins with a query, whose answer serves those who wait.
void LoaderClient::lose() {
  if (!std::exchange(is_leaving_, false)) return settle(std::nullopt);
  silence_.set(kSwapSilence, [this] { settle(std::nullopt); });
}

void LoaderClient::ask(bool with_layers, OnStatus on_status) {
  if (!status_) return on_status(std::nullopt);
  wants_layers_ |= with_layers;
  waiting_.push_back(std::move(on_status));
  if (asked_.empty()) query();
}

void LoaderClient::poll() {
  if (asked_.empty()) ask(false, [](const std::optional<wire::LoaderStatus>& /*status*/) {});
}

void LoaderClient::query() {
  asked_ = std::exchange(waiting_, {});
  link_.send(wire::StatusQuery{std::exchange(wants_layers_, false)});
  silence_.set(kSilence, [this] { settle(std::nullopt); });
}

void LoaderClient::settle(const std::optional<wire::LoaderStatus>& status) {
  status_ = status;
  silence_.cancel();
  next_poll_.set(poll_every_, [this] { poll(); });
  for (const OnStatus& on_status : std::exchange(asked_, {})) on_status(status);
  if (!status_) {
    for (const OnStatus& on_status : std::exchange(waiting_, {})) on_status(status);
  }
  if (!waiting_.empty()) query();
}

}  // namespace larder::gateway::link
