#include "services/cli/swapping/changes.h"

#include <algorithm>

#include "services/cli/supervisor/claim.h"
#include "services/cli/terminal/output.h"
#include "shared/base/digest.h"
#include "shared/base/error.h"
#include "shared/base/read_file.h"
#include "shared/base/settings_file.h"
#include "shared/base/settings_flags.h"
#include "shared/base/settings_table.h"
#include "shared/base/spelling.h"
#include "shared/tls/credentials.h"

namespace larder::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kMostTemplateBytes = 8 * base::kMiB;

// The settings that each service can change in place, beside the gateway's defaults of requests.
constexpr std::pair<std::string_view, std::string_view> kUsers[] = {
    {"compute",
     "memory expert-cache kv-cache context parallel threads prefill-chunk kv-type rope-scaling "
     "image-max-tokens prefetch trace state-size gpu gpu-memory gpu-offload workers worker-key isa "
     "log-level"},
    {"loader", "mirror read-timeout io log-level"},
    {"gateway",
     "tls-cert tls-key "
     "api-key isolate-keys allow-hosts allow-origins public-metrics queue parallel alias "
     "chat-template reasoning-effort chat-template-kwargs image-max-tokens memory log-level"},
};

// A service would look for these paths from another folder than the command's.
constexpr std::string_view kOnlyInFile = "trace worker-key mirror";

bool has_word(std::string_view words, std::string_view word) {
  return std::ranges::count(base::split(words, " "), word) > 0;
}

std::set<std::string> users_of(std::string_view setting) {
  std::set<std::string> users;
  for (const auto& [service, settings] : kUsers) {
    if (has_word(settings, setting)) users.emplace(service);
  }
  if (base::find_setting(setting).is_request_field) users.emplace("gateway");
  return users;
}

// Under systemd each process reads the file as it starts, and under `larder serve` none does.
void take_edits(swap::Record& offer, bool services_read_it, std::set<std::string>& services) {
  if (offer.file.empty()) return;
  if (!fs::exists(offer.file))
    return print_note(fmt::format("{} has gone, so the settings stay as they are", offer.file));
  for (const auto& [name, value] : base::values_of(base::read_settings_file(offer.file))) {
    std::string& before =
        offer.from_file.try_emplace(name, base::find_setting(name).print({})).first->second;
    if (value == before) continue;
    const std::set<std::string> users = users_of(name);
    if (offer.overridden.contains(name)) {
      print_note(fmt::format(
          "`{}` has changed in {}, but the instance was started with another value, which wins",
          name, offer.file));
    } else if (users.empty()) {
      print_note(fmt::format("`{}` has changed in {}, which takes a restart of the instance", name,
                             offer.file));
      if (services_read_it) offer.settings[name] = before;
    } else {
      before = value;
      offer.settings.erase(name);
      if (!services_read_it) offer.settings[name] = value;
      if (name == "chat-template") offer.template_path = value;
      services.insert(users.begin(), users.end());
    }
  }
}

bool certificate_is_renewed(const base::Instance& instance, const swap::Record& offer) try {
  swap::Record::Texts values = offer.settings;
  values.insert(offer.from_file.begin(), offer.from_file.end());
  if (values["tls-cert"].empty() || instance.is_part()) return false;
  const auto credentials = tls::load_credentials(
      {.tls_cert = values["tls-cert"], .tls_key = values["tls-key"]}, offer.directory);
  return credentials->public_pem != base::read_file(tls::published_path(instance));
} catch (const base::Error& error) {
  print_note(fmt::format("The gateway keeps its certificate: {}", error.what()));
  return false;
}

std::string keys_in_environment() {
  const char* keys = std::getenv(base::kApiKeyVariable);
  return keys != nullptr ? keys : "";
}

std::string digest_of(const std::string& keys) {
  const base::Digest digest = base::digest({}, keys);
  return fmt::format("{:016x}{:016x}", digest[0], digest[1]);
}

}  // namespace

void take_keys_from_environment(const base::Instance& instance, swap::Record& offer) {
  const std::string keys = offer.variables[base::kApiKeyVariable] = keys_in_environment();
  if (keys.empty()) offer.overridden.erase("api-key");
  if (std::exchange(offer.keys_digest, digest_of(keys)) == digest_of(keys)) return;
  offer.settings.erase("api-key");
  if (!has_steward(instance)) return;
  // Unlike systemd, it would restart a gateway with the keys of its own start.
  offer.settings["api-key"] = keys.empty() ? offer.from_file["api-key"] : keys;
  if (!keys.empty()) offer.overridden.emplace("api-key");
}

bool is_swap_flag(std::string_view setting) {
  return !users_of(setting).empty() && !has_word(kOnlyInFile, setting);
}

swap::Record first_record(const base::Settings& settings) {
  std::error_code has_gone;
  swap::Record record{.directory = fs::current_path(has_gone),
                      .template_path = settings.source.chat_template};
  record.keys_digest = digest_of(keys_in_environment());
  if (settings.load.share) record.template_path.clear();
  if (!record.template_path.empty())
    record.template_text = base::read_file(record.template_path, kMostTemplateBytes);
  if (fs::is_regular_file(settings.file, has_gone)) {
    record.file = fs::absolute(settings.file);
    record.from_file = base::values_of(base::read_settings_file(record.file));
  }
  for (const auto& [name, value] : base::values_of(settings)) {
    const auto in_file = record.from_file.find(name);
    if (value == (in_file != record.from_file.end() ? in_file->second : "")) continue;
    if (name.starts_with("tls-")) record.settings[name] = value;  // for a swap to look at the files
    if (!record.file.empty() && !users_of(name).empty()) record.overridden.insert(name);
  }
  return record;
}

std::set<std::string> change_settings(const base::Instance& instance, swap::Record& offer,
                                      const swap::Record::Texts& flags) {
  std::set<std::string> services;
  const std::string template_before = offer.template_path;
  take_edits(offer, instance.is_system_service() && !has_steward(instance), services);
  for (const auto& [name, value] : flags) {
    offer.settings[name] = value;
    if (name == "chat-template") offer.template_path = value;
    services.merge(users_of(name));
  }
  if (!services.contains("gateway") && certificate_is_renewed(instance, offer))
    services.emplace("gateway");
  if (offer.template_path.empty()) return services;
  const fs::path path = fs::path(offer.directory) / offer.template_path;
  if (std::error_code unknown;
      offer.template_path == template_before && !fs::is_regular_file(path, unknown))
    return services;
  const std::string text = base::read_file(path, kMostTemplateBytes);
  if (std::exchange(offer.template_text, text) != text) services.emplace("gateway");
  return services;
}

}  // namespace larder::cli
