// The thread that parses, renders and tokenizes. There is one, so that one request's worth of
// parsed JSON and scratch memory bounds them all. Any thread may add a task.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "services/gateway/http/loop.h"

namespace larder::gateway {

class Worker {
 public:
  Worker();

  // Runs the task, which must not throw, unless its owner has let go of it before its turn.
  void add(const std::shared_ptr<http::Task>& task);

 private:
  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::weak_ptr<http::Task>> tasks_;
  std::jthread thread_;
};

}  // namespace larder::gateway
