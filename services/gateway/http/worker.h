// A thread for work that the loop must not wait for. It does one task at a time, so that one task's
// memory bounds them all. Any thread may add a task.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <thread>

#include "services/gateway/http/loop.h"

namespace larder::gateway::http {

class Worker {
 public:
  Worker();

  // Runs the task, which must not throw, unless its owner has let go of it before its turn.
  void add(const std::shared_ptr<Task>& task);

 private:
  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::weak_ptr<Task>> tasks_;
  std::jthread thread_;
};

// The result of a task on a worker, which posts `wake` to the loop when it is done. Destroying it
// drops the task, if its turn has not come.
template <typename Result>
class Pending {
 public:
  Pending(Worker& worker, Loop& loop, std::function<Result()> work, Task wake) {
    const auto step = std::make_shared<std::packaged_task<Result()>>(std::move(work));
    result_ = step->get_future();
    task_ = std::make_shared<Task>([step, wake = std::move(wake), &loop] {
      (*step)();
      loop.post(wake);
    });
    worker.add(task_);
  }

  bool is_ready() const {
    return result_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  // Once, when it is ready. Throws what the task threw.
  Result take() { return result_.get(); }

 private:
  std::shared_ptr<Task> task_;
  std::future<Result> result_;
};

}  // namespace larder::gateway::http
