#include "services/gateway/stewarded_models.h"

#include <malloc.h>

#include <algorithm>
#include <map>

#include "services/gateway/generation/request_error.h"
#include "shared/base/local_socket.h"
#include "shared/base/log.h"
#include "shared/roster/words.h"

namespace larder::gateway {
namespace {

// A reply that is silent for four minutes must begin, and could then no longer be a stream.
constexpr std::chrono::seconds kMostWait{230};
constexpr std::chrono::milliseconds kAttachPoll{2};
constexpr std::chrono::seconds kRosterPoll{1};

// One connection to the steward. Each of its words wakes the owner.
class StewardLine {
 public:
  StewardLine(http::Loop& loop, const base::Instance& instance, std::string_view question,
              http::Task wake)
      : socket_(connect(instance)) {
    socket_.send(question);
    watch_.emplace(loop, socket_.descriptor(), [this, wake = std::move(wake)] {
      if (!socket_.wait({})) return;
      word_ = socket_.receive();
      const http::Task task = wake;
      if (word_ != roster::words::kLoading) watch_.reset();
      task();
    });
  }

  void say(const std::string& word) const { socket_.send(word); }

  // The latest. It is empty if the steward has gone.
  const std::optional<std::string>& word() const { return word_; }

 private:
  static base::LocalSocket connect(const base::Instance& instance) {
    auto socket = base::LocalSocket::connect(instance.steward_socket_path());
    if (!socket) throw generation::RequestError(503, "the server is stopping");
    return std::move(*socket);
  }

  base::LocalSocket socket_;
  std::optional<std::string> word_;
  std::optional<http::Watch> watch_;
};

class StewardedModels : public Models {
 public:
  StewardedModels(http::Loop& loop, base::Instance instance, LoadFrontend load,
                  const LinkTimes& times)
      : loop_(loop),
        instance_(std::move(instance)),
        load_(std::move(load)),
        times_(times),
        timer_(loop) {
    follow_roster();
  }

  bool has_steward() const override { return true; }
  roster::Roster roster() const override {
    return roster::read_roster(instance_).value_or(roster::Roster());
  }

  std::shared_ptr<Served> find(const roster::Entry& entry) const override {
    const auto stay = entry.residence ? stays_.find(entry.residence->instance) : stays_.end();
    return stay != stays_.end() ? stay->second.served : nullptr;
  }

  std::shared_ptr<Served> latest() const override {
    const auto stay = std::ranges::max_element(stays_, {}, [](const auto& each) {
      return std::pair(each.second.served != nullptr, each.second.last_use);
    });
    return stay != stays_.end() ? stay->second.served : nullptr;
  }

  bool has_heard_from_services() const override {
    return std::ranges::all_of(stays_, [](const auto& each) { return each.second.is_settled; });
  }

  std::unique_ptr<Lease> lease(const std::string& name, http::Task wake) override {
    if (name.size() > roster::words::kMostNameBytes) refuse_name(roster(), name);
    return std::make_unique<StewardsLease>(*this, name, std::move(wake));
  }

  std::unique_ptr<Search> search(http::Task wake) override {
    return std::make_unique<StewardsSearch>(*this, std::move(wake));
  }

 private:
  // The gateway's side of a roster::Residence.
  struct Stay {
    std::optional<http::Pending<std::shared_ptr<Frontend>>> reading;
    std::shared_ptr<Served> served;
    std::string fault;
    bool is_settled = false;  // it can serve, or it has a fault
    std::vector<http::Task> waiting;
    std::uint64_t last_use = 0;
  };

  class StewardsSearch : public Search {
   public:
    StewardsSearch(StewardedModels& models, http::Task wake)
        : line_(models.loop_, models.instance_, roster::words::kList, std::move(wake)) {}

    bool is_over() override { return line_.word().has_value(); }

   private:
    StewardLine line_;
  };

  class StewardsLease : public Lease {
   public:
    StewardsLease(StewardedModels& models, std::string name, http::Task wake)
        : models_(models),
          name_(std::move(name)),
          wake_(std::move(wake)),
          line_(models.loop_, models.instance_, std::string(roster::words::kUse) + name_, wake_),
          patience_(models.loop_) {
      patience_.set(kMostWait, [this] {
        is_late_ = true;
        wake_();
      });
    }

    std::shared_ptr<Served> poll() override {
      using generation::RequestError;
      if (is_late_) {
        throw RequestError(503, fmt::format("after {} s, the model is still loading, or waiting "
                                            "for the requests of another to end",
                                            kMostWait.count()));
      }
      if (!line_.word()) return nullptr;
      const std::string& word = *line_.word();
      if (word == roster::words::kLoading) {
        models_.follow_roster();  // frees what went to make room
        return nullptr;
      }
      if (word == roster::words::kUnknown) refuse_name(models_.roster(), name_);
      if (word.starts_with(roster::words::kFailed))
        throw RequestError(500, "cannot load " + word.substr(roster::words::kFailed.size()));
      if (!word.starts_with(roster::words::kReady))
        throw RequestError(503, "the server is stopping");
      const Stay& stay = models_.use(word.substr(roster::words::kReady.size()), wake_);
      if (!stay.fault.empty()) {
        line_.say(fmt::format("{}{:.4000}", roster::words::kFailed, stay.fault));
        throw RequestError(500, stay.fault);
      }
      if (!stay.is_settled) return nullptr;
      patience_.cancel();
      return stay.served;
    }

   private:
    StewardedModels& models_;
    std::string name_;
    http::Task wake_;
    StewardLine line_;
    http::Timer patience_;
    bool is_late_ = false;
  };

  const Stay& use(const std::string& part, const http::Task& wake) {
    if (!stays_.contains(part)) follow_roster();
    const auto found = stays_.find(part);
    if (found == stays_.end())
      throw generation::RequestError(503, "the model has stopped; see the log");
    Stay& stay = found->second;
    if (!stay.is_settled) stay.waiting.push_back(wake);
    stay.last_use = ++uses_;
    return stay;
  }

  // The tokenizer is read while the weights load.
  void follow_roster() {
    const std::optional<roster::Roster> now = roster::read_roster(instance_);
    if (!now) base::fail("the instance has no steward");
    std::map<std::string, Stay> before = std::exchange(stays_, {});
    for (const roster::Entry& entry : *now) {
      if (!entry.residence) continue;
      const std::string& part = entry.residence->instance;
      if (stays_.insert(before.extract(part)).inserted) continue;
      stays_[part].reading.emplace(
          reader_, loop_, [load = load_, entry] { return load(entry); }, [] {});
    }
    for (const auto& [part, stay] : before) {
      for (const http::Task& wake : stay.waiting) wake();
    }
    if (!before.empty()) {
      before.clear();
      ::malloc_trim(0);
    }
    next_reading_ = std::chrono::steady_clock::now() + kRosterPoll;
    timer_.set({}, [this] { tend(); });
  }

  void tend() {
    for (auto& [part, stay] : stays_) {
      if (stay.reading && stay.reading->is_ready()) {
        try {
          stay.served =
              std::make_shared<Served>(loop_, base::Instance(part), stay.reading->take(), times_);
        } catch (const std::exception& error) {
          stay.fault = error.what();
        }
        stay.reading.reset();
      }
      stay.is_settled |=
          !stay.fault.empty() || (stay.served && stay.served->has_heard_from_services());
      if (!stay.is_settled) continue;
      for (const http::Task& wake : std::exchange(stay.waiting, {})) wake();
    }
    timer_.set(has_heard_from_services() ? kRosterPoll : kAttachPoll, [this] { tend(); });
    try {
      if (std::chrono::steady_clock::now() >= next_reading_) follow_roster();
    } catch (const base::Error& error) {
      base::log_debug("{}", error.what());  // the folder may be being made anew
    }
  }

  http::Loop& loop_;
  base::Instance instance_;
  LoadFrontend load_;
  LinkTimes times_;
  http::Worker reader_;
  std::map<std::string, Stay> stays_;  // by the instance
  std::uint64_t uses_ = 0;
  std::chrono::steady_clock::time_point next_reading_;
  http::Timer timer_;
};

}  // namespace

std::unique_ptr<Models> stewarded_models(http::Loop& loop, base::Instance instance,
                                         LoadFrontend load, const LinkTimes& times) {
  return std::make_unique<StewardedModels>(loop, std::move(instance), std::move(load), times);
}

}  // namespace larder::gateway
