// The model of an instance that is about to start, and the duty of handing its files to the
// services.
#pragma once

#include <optional>
#include <string>

#include "services/cli/supervisor/supervisor.h"
#include "shared/checkpoint/holder.h"
#include "shared/families/model.h"

namespace larder::cli {

class HeldModel : public Duty {
 public:
  // Throws if Larder cannot serve it.
  explicit HeldModel(const base::Settings& settings);

  const families::Model& model() const { return model_; }
  // A large model's description would take up the supervisor's whole allowance.
  void forget_description();

  // Throws, before anything is changed, if it cannot run with these settings. Returns why a kept
  // cache must go, if it must: left to the loader, compute might attach to it first.
  std::optional<std::string> check(const base::Instance& instance,
                                   const base::Settings& settings) const;

  // The drive is idle while the services start. This takes turns with the supervisor and has no
  // thread, since one that was allocating at a fork could leave the child stuck.
  void prefetch_samples(Supervisor& supervisor) const;

  void listen(const base::Instance& instance) override { holder_.listen(instance); }
  std::vector<int> descriptors() const override { return {holder_.descriptor()}; }
  void attend() override { holder_.answer(); }

 private:
  families::Model model_;
  checkpoint::Holder holder_;
};

}  // namespace larder::cli
