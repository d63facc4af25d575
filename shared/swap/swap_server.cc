#include "shared/swap/swap_server.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <sstream>

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/swap/words.h"

namespace larder::swap {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kLookEvery{200};
// Every stream waits for this one answer.
constexpr std::chrono::seconds kLastWordPatience{2};
// The requester waits for the other services, each with its own patience.
constexpr int kRequesterPatiences = 3;

void tell_to_go(const base::LocalSocket& channel) {
  if (!channel.send(words::kGo) || !channel.wait(kLastWordPatience) ||
      channel.receive() != words::kGoing) {
    base::fail("it crashed or hung while it waited for its turn");
  }
}

void expect(const std::string& heard, std::string_view word, std::string_view otherwise) {
  if (heard.starts_with(words::kRefused)) base::fail("{}", heard.substr(words::kRefused.size()));
  if (!heard.starts_with(word)) base::fail("{}", otherwise);
}

}  // namespace

SwapServer::SwapServer(base::Instance instance, std::string service, std::chrono::seconds patience,
                       base::Lifeline& lifeline, Record own)
    : instance_(std::move(instance)),
      service_(std::move(service)),
      patience_(patience),
      lifeline_(lifeline),
      own_(std::move(own)),
      turn_event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!turn_event_) base::fail_errno("cannot create an eventfd");
}

void SwapServer::listen(int listener, Bequeath bequeath) {
  thread_ = {};
  bequest_ = Bequest::of_this_process(listener);
  bequeath_ = std::move(bequeath);
  listener_ = base::LocalSocket::listen(instance_.swap_socket_path(service_));
  thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
}

bool SwapServer::await_request(const std::stop_token& stop) const {
  const std::stop_callback wake(stop, [this] { ::shutdown(listener_.descriptor(), SHUT_RDWR); });
  return listener_.wait(std::chrono::milliseconds(-1)) && !stop.stop_requested();
}

void SwapServer::serve(const std::stop_token& stop) {
  while (!stop.stop_requested() && listener_.descriptor() >= 0) {
    try {
      if (await_request(stop)) take_request(listener_.accept(), stop);
    } catch (const std::exception& error) {
      base::log_warning("cannot take a request to swap: {}", error.what());
      if (has_left_) come_back();
      std::this_thread::sleep_for(kLookEvery);
    }
  }
}

// What `speaker` says next; empty if it has gone, or if `other` speaks or goes first.
std::string SwapServer::hear(const base::LocalSocket& speaker, const base::LocalSocket* other,
                             std::chrono::seconds patience, const std::stop_token& stop) const {
  std::array<pollfd, 2> watched{{{speaker.descriptor(), POLLIN, 0},
                                 {other != nullptr ? other->descriptor() : -1, POLLIN, 0}}};
  for (const auto end = Clock::now() + patience; !stop.stop_requested();) {
    if (has_left_) lifeline_.tick();
    if (::poll(watched.data(), watched.size(), kLookEvery.count()) > 0)
      return watched[0].revents != 0 ? speaker.receive() : "";
    if (Clock::now() >= end) base::fail("it was not ready within {} s", patience.count());
  }
  base::fail("the instance is stopping");
}

void SwapServer::take_request(const base::LocalSocket& requester, const std::stop_token& stop) {
  const std::string id =
      requester.send(words::kAccepted) ? hear(requester, nullptr, patience_, stop) : "";
  if (id.empty()) return;
  std::optional<Successor> successor;
  std::optional<std::string> failure;
  try {
    if (const std::scoped_lock lock(mutex_); !objection_.empty()) base::fail("{}", objection_);
    successor.emplace(read_offer(instance_, id), service_, bequest_);
    see_through(*successor, requester, stop);
  } catch (const std::exception& error) {
    // Before the offer goes, or another service would report that first.
    requester.send(fmt::format("{}{}", words::kFailed, failure.emplace(error.what())));
  }
  if (withdraw_offer(instance_, id) && successor) {
    base::notify(fmt::format("MAINPID={}", successor->pid()));
    lifeline_.fall_silent();
    base::LocalSocket channel = successor->release();
    has_left_ = false;
    listener_ = base::LocalSocket(base::Descriptor());
    if (service_ == "compute") instance_.count_swap();
    base::log_info("handed over to a successor");
    if (bequeath_) bequeath_(std::move(channel));
    requester.send(words::kDone);
    return;
  }
  successor.reset();
  base::log_warning("no swap: {}", failure.value_or(std::string(words::kGivenUp)));
  if (has_left_) come_back();
}

// Its file of settings may have been edited, for the swap that has failed.
void SwapServer::come_back() const {
  if (lifeline_.stopping()) std::_Exit(EXIT_SUCCESS);
  try {
    write_own_record(instance_, service_, own_);
  } catch (const std::exception& error) {
    base::log_warning("{}", error.what());
  }
  start_afresh(bequest_);
}

// Returns when the outcome is settled, or is this service's to settle.
void SwapServer::see_through(Successor& successor, const base::LocalSocket& requester,
                             const std::stop_token& stop) {
  const base::LocalSocket& channel = successor.channel();
  const auto hear_successor = [&](std::string_view word, std::string_view otherwise) {
    const std::string heard = hear(channel, &requester, patience_, stop);
    expect(heard, word, requester.wait({}) ? words::kGivenUp : otherwise);
    return heard.substr(word.size());
  };
  std::istringstream terms(
      hear_successor(words::kReady, "it ended before it was ready; the service's log may say why"));
  if (!(terms >> successor_context_)) successor_context_ = UINT64_MAX;
  requester_ = &requester;
  requester.send(words::kReady);
  const std::chrono::seconds long_patience = kRequesterPatiences * patience_;
  expect(hear(requester, nullptr, long_patience, stop), words::kGo, words::kGivenUp);
  bequeath_ ? tell_to_go(channel) : wait_for_turn(successor, stop);
  requester.send(words::kLeft);
  hear_successor(words::kServing, "it ended as it took over; the service's log may say why");
  requester.send(fmt::format("{} {}", words::kServing, successor.pid()));
  if (hear(requester, &channel, long_patience, stop).empty() && channel.wait({}))
    base::fail("it ended just after it took over; the service's log may say why");
}

void SwapServer::wait_for_turn(Successor& successor, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  waiting_since_ = Clock::now();
  failure_ = "the instance is stopping";
  waiting_ = &successor;
  ::eventfd_write(turn_event_.get(), 1);
  settled_.wait(lock, stop, [this] { return waiting_ == nullptr; });
  waiting_ = nullptr;
  if (!failure_.empty()) base::fail("{}", failure_);
}

void SwapServer::object(std::string reason) {
  const std::scoped_lock lock(mutex_);
  objection_ = std::move(reason);
}

bool SwapServer::is_turn_overdue() const { return Clock::now() > waiting_since_ + patience_; }

void SwapServer::end_turn(const std::string& failure) {
  eventfd_t count = 0;
  ::eventfd_read(turn_event_.get(), &count);
  failure_ = failure;
  waiting_ = nullptr;
  settled_.notify_all();
}

void SwapServer::refuse_turn(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  end_turn(reason);
}

bool SwapServer::hand_over() {
  const std::scoped_lock lock(mutex_);
  try {
    if (requester_->wait({})) base::fail("{}", words::kGivenUp);
    tell_to_go(waiting_.load()->channel());
  } catch (const base::Error& error) {
    end_turn(error.what());
    return false;
  }
  has_left_ = true;
  end_turn("");
  return true;
}

void SwapServer::await_outcome() {
  if (has_left_) thread_.join();
}

}  // namespace larder::swap
