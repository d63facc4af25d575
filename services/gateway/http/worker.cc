#include "services/gateway/http/worker.h"

namespace larder::gateway::http {

Worker::Worker() : thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Worker::add(const std::shared_ptr<Task>& task) {
  const std::lock_guard lock(mutex_);
  std::erase_if(tasks_, [](const auto& queued) { return queued.expired(); });
  tasks_.push_back(task);
  added_.notify_one();
}

void Worker::run(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    if (!added_.wait(lock, stop, [this] { return !tasks_.empty(); })) return;
    const auto task = tasks_.front().lock();
    tasks_.pop_front();
    lock.unlock();
    if (task) (*task)();
  }
}

}  // namespace larder::gateway::http
