// A POST's first step, from its body to the Start of its reply. The body is parsed on the worker,
// the model that it names is leased, and the step runs on the worker. If that meets new images or
// sounds, they are inspected one by one, and it runs again. Only the loop's thread may use it, and
// destroying it drops whatever work has not begun.
#pragma once

#include "services/gateway/api/route.h"
#include "services/gateway/http/worker.h"
#include "services/gateway/models.h"

namespace larder::gateway {

// A request's hold on its model.
class ModelHold {
 public:
  ModelHold(std::unique_ptr<Lease> lease, std::shared_ptr<Served> served)
      : lease_(std::move(lease)), served_(std::move(served)) {
    ++served_->requests;
  }
  ModelHold(const ModelHold&) = delete;
  ModelHold& operator=(const ModelHold&) = delete;
  ~ModelHold() { --served_->requests; }

  Served& served() const { return *served_; }

 private:
  std::unique_ptr<Lease> lease_;
  std::shared_ptr<Served> served_;
};

class Preparation {
 public:
  // All of these outlive it.
  struct Means {
    http::Loop& loop;
    http::Worker& worker;
    Models& models;
    api::ResponseStore& responses;
    http::Charge& charge;
    std::optional<ModelHold>& hold;  // which it sets
    base::Tenant tenant;
    http::Task wake;
  };

  Preparation(Means means, api::Screen screen, api::Prepare prepare, std::string body);

  // Empty until `wake` has something for it. Throws what the step throws.
  api::Start poll();

 private:
  struct Job;

  void hold_parsed();
  void take_model();
  void run_step();

  Means means_;
  std::shared_ptr<Job> job_;  // the worker's while naming_ or step_ is pending
  std::optional<http::Pending<std::string>> naming_;
  std::unique_ptr<Lease> lease_;
  std::optional<http::Pending<api::Start>> step_;
  std::optional<http::Pending<generation::Finding>> inspection_;
};

}  // namespace larder::gateway
