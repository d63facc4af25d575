// Loads a model when a request names it, and keeps all that are loaded within `memory`. It is the
// duty of `larder serve` with several models; shared/roster/words.h has the protocol. It makes one
// change at a time, and memory is given back before it is given again.
#pragma once

#include <functional>
#include <list>
#include <optional>

#include "services/cli/steward/division.h"
#include "services/cli/steward/runner.h"
#include "services/cli/steward/shelf.h"
#include "services/cli/supervisor/supervisor.h"

namespace larder::cli {

class Steward : public Duty {
 public:
  // The shelf must outlive it.
  Steward(Shelf& shelf, const base::Settings& settings);
  Steward(const Steward&) = delete;
  Steward& operator=(const Steward&) = delete;
  ~Steward() override;

  void listen(const base::Instance& instance) override;
  std::vector<int> descriptors() const override;
  void attend() override;

 private:
  // A gateway's connection, for one request.
  struct Lease {
    void say(std::string_view word, std::string_view rest = "") const;

    base::LocalSocket socket;
    std::string model;         // empty until it has spoken
    Runner* runner = nullptr;  // once it has been granted
  };
  using Stage = Runner::Stage;
  using Change = std::function<void()>;

  void follow_swaps();
  void hear_runners();
  void hear_gateways();
  // Returns whether the lease stays open.
  bool hear(Lease& lease);
  void grant_leases();
  void publish();
  std::uint64_t used_bytes() const;
  // In the order in which the leases came; their number if it has none.
  std::size_t first_lease_on(const Runner& runner) const;
  Runner* find_runner(const std::string& model);

  // Each is empty if there is nothing to change now.
  Change choose_change();
  Change choose_start();
  Change choose_unloading(std::span<Runner* const> loaded, const Runner* newcomer);
  Change choose_overtaking(std::vector<Runner*> loaded, std::span<Runner* const> newcomers);
  Change choose_resizing(std::vector<Runner*> runners, Runner* newcomer);
  std::vector<Claimant> claims_of(std::span<Runner* const> runners) const;

  Shelf& shelf_;
  base::Settings given_, settings_;         // without and with what swaps have changed
  base::Host host_ = base::inspect_host();  // as it was before any model was loaded
  std::string swap_id_;
  std::uint64_t own_bytes_ = 0, total_bytes_ = 0;  // of `memory`; the second is for the models
  base::Instance instance_;
  std::optional<base::LocalSocket> listener_;
  std::optional<base::FileLock> swap_lock_;  // held during a change, so no swap meets one
  roster::Roster roster_;
  std::uint64_t starts_ = 0;
  std::list<Runner> runners_;
  std::list<Lease> leases_;
};

}  // namespace larder::cli
