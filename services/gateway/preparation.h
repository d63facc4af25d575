// A POST's first step, from its body to the Start of its reply. The step runs on the worker. If it
// meets new images or sounds, they are inspected one by one, and it runs again. Only the loop's
// thread may use it, and destroying it drops whatever work has not begun.
#pragma once

#include "services/gateway/api/route.h"
#include "services/gateway/http/worker.h"

namespace larder::gateway {

class Preparation {
 public:
  // All of these outlive it.
  struct Means {
    http::Loop& loop;
    http::Worker& worker;
    const generation::Model& model;
    api::ResponseStore& responses;
    const generation::Context& context;
  };

  Preparation(const Means& means, api::Prepare prepare, std::string body);

  // Empty until the context's `wake` has something for it. Throws what the step throws.
  api::Start poll();

 private:
  struct Job;

  void run_step();

  Means means_;
  std::shared_ptr<Job> job_;  // the worker's while step_ is pending
  std::optional<http::Pending<api::Start>> step_;
  std::optional<http::Pending<generation::Finding>> inspection_;
};

}  // namespace larder::gateway
