// The running service's side of a swap; words.h has the protocol. A thread of its own takes one
// request at a time and sees it through, so that serving stops only for the handover. The main
// thread owns it.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "shared/base/lifeline.h"
#include "shared/swap/program.h"

namespace larder::swap {

class SwapServer {
 public:
  // Gets the channel to a successor that has come to stay, on the server's thread.
  using Bequeath = std::function<void(base::LocalSocket)>;

  // A successor has `patience` to become ready, and as long to take over. `own` has this
  // process's settings, with which it would start afresh.
  SwapServer(base::Instance instance, std::string service, std::chrono::seconds patience,
             base::Lifeline& lifeline, Record own);

  // With the service's lock held. `listener` is its listening socket, if it has one. With
  // `bequeath`, it serves beside its successor, and takes no turn.
  void listen(int listener = -1, Bequeath bequeath = {});

  // Until it is called with no reason, every request is refused with this one.
  void object(std::string reason);

  // Whether a successor is waiting for its turn. The descriptor is readable meanwhile.
  bool is_turn() const { return waiting_ != nullptr; }
  bool is_turn_overdue() const;
  std::uint64_t successor_context() const { return successor_context_; }
  int descriptor() const { return turn_event_.get(); }

  // One of these answers a turn. The first is for a commit. If it returns true, the service must
  // touch the segments no more, let go of its lock, and call await_outcome().
  bool hand_over();
  void refuse_turn(const std::string& reason);

  // Returns once the successor has come to stay, or at once if there is none. If the swap fails,
  // this process starts afresh.
  void await_outcome();

 private:
  bool await_request(const std::stop_token& stop) const;
  void serve(const std::stop_token& stop);
  void take_request(const base::LocalSocket& requester, const std::stop_token& stop);
  void see_through(Successor& successor, const base::LocalSocket& requester,
                   const std::stop_token& stop);
  void wait_for_turn(Successor& successor, const std::stop_token& stop);
  [[noreturn]] void come_back() const;
  void end_turn(const std::string& failure);
  std::string hear(const base::LocalSocket& speaker, const base::LocalSocket* other,
                   std::chrono::seconds patience, const std::stop_token& stop) const;

  base::Instance instance_;
  std::string service_;
  std::chrono::seconds patience_;
  base::Lifeline& lifeline_;
  Record own_;
  Bequest bequest_;
  Bequeath bequeath_;
  base::LocalSocket listener_{base::Descriptor()};
  base::Descriptor turn_event_;

  std::mutex mutex_;
  std::condition_variable_any settled_;
  std::atomic<Successor*> waiting_ = nullptr;
  std::chrono::steady_clock::time_point waiting_since_;
  const base::LocalSocket* requester_ = nullptr;  // during a turn
  std::uint64_t successor_context_ = 0;
  std::string objection_;
  std::string failure_;  // of the turn
  std::atomic<bool> has_left_ = false;
  std::jthread thread_;
};

}  // namespace larder::swap
