#include "services/gateway/models.h"

#include <fmt/format.h>

#include "services/gateway/generation/request_error.h"

namespace larder::gateway {
namespace {

constexpr std::size_t kMostNamesInError = 20;

class OneModel : public Models {
 public:
  OneModel(roster::Card card, std::shared_ptr<Served> served)
      : card_(std::move(card)), served_(std::move(served)) {}

  bool has_steward() const override { return false; }

  roster::Roster roster() const override {
    const std::optional<wire::ComputeStatus>& compute = served_->compute.status();
    const std::optional<wire::LoaderStatus>& loader = served_->loader.status();
    return {{card_, roster::Residence{.instance = served_->instance.name(),
                                      .is_ready = compute.has_value(),
                                      .memory_bytes = loader ? loader->memory_bytes : 0,
                                      .context = compute ? compute->context : 0}}};
  }

  std::shared_ptr<Served> find(const roster::Entry& /*entry*/) const override { return served_; }
  std::shared_ptr<Served> latest() const override { return served_; }
  bool has_heard_from_services() const override { return served_->has_heard_from_services(); }

  std::unique_ptr<Lease> lease(const std::string& /*name*/, http::Task /*wake*/) override {
    return std::make_unique<AtOnce>(served_);
  }
  std::unique_ptr<Search> search(http::Task /*wake*/) override {
    return std::make_unique<AtOnce>(served_);
  }

 private:
  struct AtOnce : Lease, Search {
    explicit AtOnce(std::shared_ptr<Served> only) : served(std::move(only)) {}

    std::shared_ptr<Served> poll() override { return served; }
    bool is_over() override { return true; }

    std::shared_ptr<Served> served;
  };

  roster::Card card_;
  std::shared_ptr<Served> served_;
};

}  // namespace

std::unique_ptr<Models> one_model(roster::Card card, std::shared_ptr<Served> served) {
  return std::make_unique<OneModel>(std::move(card), std::move(served));
}

const roster::Entry& require_entry(const roster::Roster& roster, std::string_view name) {
  const roster::Entry* entry = roster::find_entry(roster, name);
  if (entry == nullptr) refuse_name(roster, name);
  return *entry;
}

void refuse_name(const roster::Roster& roster, std::string_view name) {
  std::string choice = roster.empty() ? "none is downloaded, and `larder pull` fetches one" : "";
  for (std::size_t i = 0; i < std::min(roster.size(), kMostNamesInError); ++i)
    choice += (i == 0 ? "the models are " : ", ") + roster[i].card.name;
  if (roster.size() > kMostNamesInError) choice += ", and the rest of /v1/models";
  if (name.empty()) throw generation::RequestError(400, "model is required; " + choice, "model");
  throw generation::RequestError(
      404, fmt::format("the model '{:.200}' is not served here; {}", name, choice), "model",
      "model_not_found");
}

}  // namespace larder::gateway
