#include "services/cli/client/target.h"

#include <algorithm>

#include "services/cli/supervisor/claim.h"
#include "services/cli/terminal/output.h"
#include "shared/base/read_file.h"
#include "shared/base/spelling.h"
#include "shared/roster/roster.h"
#include "shared/tls/credentials.h"

namespace larder::cli {
namespace {

std::string list_choices(const std::vector<ServedModel>& models) {
  std::string lines;
  for (const ServedModel& model : models) {
    if (model.generates()) lines += fmt::format("\n  {}", model.id);
  }
  return lines;
}

ServedModel require_generation(const ServedModel& model, const std::vector<ServedModel>& models) {
  if (model.generates()) return model;
  const bool embeds = model.task == "embedding";
  const std::string others = list_choices(models);
  base::fail("{} is {} model, which writes no text; `larder serve` offers it at {}{}{}", model.id,
             embeds ? "an embedding" : "a reranking", embeds ? "/v1/embeddings" : "/v1/rerank",
             others.empty() ? "" : ". These can chat:", others);
}

ServedModel choose_model(const GatewayClient& gateway, const std::string& wanted,
                         std::string_view how_to_name) {
  const InstanceStatus status = gateway.status();
  const std::vector<ServedModel>& models = status.models;
  if (wanted.empty() && models.size() == 1) return require_generation(models.front(), models);
  if (wanted.empty() && std::ranges::count_if(models, &ServedModel::generates) == 1)
    return *std::ranges::find_if(models, &ServedModel::generates);
  // A server of one model would take any name, and so a question that was typed in its place.
  roster::Roster names;
  for (const ServedModel& model : models) names.push_back({.card = {.name = model.id}});
  if (const roster::Entry* found = wanted.empty() ? nullptr : roster::find_named(names, wanted))
    return require_generation(models[found - names.data()], models);

  const std::string choices = list_choices(models);
  if (choices.empty()) base::fail("{} has no model that writes text", gateway.url());
  base::fail<base::UsageError>(
      "{} has {}; {}:{}", gateway.url(),
      wanted.empty() ? "several models" : fmt::format("no model '{}'", wanted), how_to_name,
      choices);
}

}  // namespace

void Target::add_options(base::Command& command, std::string_view url_help) {
  command.options.push_back({"--url", "URL", fmt::format("{} [that of --instance]", url_help),
                             [this](const std::string& text) { url = text; }});
  command.options.push_back({"--cacert", "FILE",
                             "The certificates to trust at an https --url [the system's]",
                             [this](const std::string& path) {
                               if (url.empty()) base::fail<base::UsageError>("it goes with --url");
                               if (!base::contains(base::read_file(path), "-----BEGIN "))
                                 base::fail<base::UsageError>("{} is not a PEM file", path);
                               authorities = std::filesystem::absolute(path);
                             }});
}

GatewayClient Target::connect(const base::Instance& instance, const std::string& api_key) const {
  if (!url.empty()) return {url, api_key, {.authorities = authorities}};
  return {find_gateway(instance), api_key, trust_in(instance)};
}

Trust trust_in(const base::Instance& instance) {
  return {.pinned_key = tls::published_path(instance)};
}

void use_chosen_model(GatewayClient& gateway, const std::string& wanted,
                      std::string_view how_to_name) {
  const ServedModel model = choose_model(gateway, wanted, how_to_name);
  gateway.use_model(model.id);
  if (model.state == "loaded") return;
  print_note(fmt::format("Waiting for {} to load {}", gateway.url(), model.id));
  try {
    gateway.load_model();
  } catch (const RequestError&) {
    // A server of one model refuses this while its compute restarts, but a chat waits for that.
    if (model.state == "unloaded") throw;
  }
}

}  // namespace larder::cli
