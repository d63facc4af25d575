#include <fcntl.h>

#include "services/cli/steward/shelf.h"
#include "services/cli/supervisor/child.h"
#include "services/cli/supervisor/claim.h"
#include "services/cli/swapping/changes.h"
#include "services/cli/swapping/replacement.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"
#include "shared/base/error.h"
#include "shared/base/host.h"
#include "shared/base/random_word.h"
#include "shared/base/settings_flags.h"
#include "shared/base/settings_table.h"

namespace larder::cli {
namespace {

constexpr std::size_t kOfferIdLetters = 16;
constexpr std::chrono::seconds kTimeToTry{30};
constexpr std::chrono::milliseconds kTrialPoll{2};

struct Wish {
  std::set<std::string> services;     // of these, those that the instance has
  std::optional<std::string> folder;  // for an upgrade; empty if it names none
  std::string program;
  swap::Record::Texts settings;
  bool takes_keys_from_environment = false;
};

std::filesystem::path absolute_path(const std::string& text) {
  if (text.empty()) base::fail<base::UsageError>("the path is empty");
  return std::filesystem::absolute(text).lexically_normal();
}

// A service that is replaced only for its settings stays the program that it is.
std::string program_for(const std::string& service, const Wish& wish, const swap::Record& record) {
  const std::string name = "larder-" + service;
  if (!wish.services.contains(service) && record.programs.contains(service))
    return record.programs.at(service);
  if (wish.services.contains(service) && !wish.program.empty()) return wish.program;
  return record.folder.empty() ? sibling_program(name)
                               : std::filesystem::path(record.folder) / name;
}

// The record as the wish would leave it. `replaced` may have services that the instance lacks.
swap::Record make_offer(const base::Instance& instance, const Wish& wish) {
  swap::Record offer = swap::read_record(instance);
  offer.id = base::random_word(kOfferIdLetters);
  offer.variables.clear();
  offer.folder = wish.folder.value_or(offer.folder);
  if (wish.takes_keys_from_environment) {
    if (!instance.is_system_service())
      base::fail<base::UsageError>(
          "--keys-from-env is for a system service; use --api-key, or the --config file");
    take_keys_from_environment(instance, offer);
  }
  offer.replaced = change_settings(instance, offer, wish.settings);
  if (offer.replaced.contains("compute")) offer.replaced.emplace("worker");
  offer.replaced.insert(wish.services.begin(), wish.services.end());
  return offer;
}

// Returns whether the instance has any of the offer's services.
bool replace(const base::Instance& instance, swap::Record offer, const Wish& wish,
             const std::string& whose = "") {
  std::erase_if(offer.replaced, [present = services_of(instance)](const std::string& service) {
    return !present.contains(service);
  });
  if (offer.replaced.empty()) return false;
  for (const std::string& service : offer.replaced)
    offer.programs[service] = program_for(service, wish, offer);
  for (const auto& [service, pid] : replace_services(instance, offer)) {
    print_result(
        fmt::format("{}{} is now {}, pid {}\n", service, whose, offer.programs[service], pid));
  }
  return true;
}

// No service would check these two, until a model next loads.
void check_memory(const swap::Record& offer, const roster::Roster& roster) {
  const std::optional<base::Size> memory = base::with_values({}, offer.settings).memory;
  for (const auto& [card, residence] : roster) {
    if (memory && residence &&
        memory->of(base::inspect_host().ram_bytes) < residence->least_bytes) {
      base::fail("that memory is too small: {} needs --memory {}M", printable(card.name),
                 base::divide_up(residence->least_bytes, base::kMiB));
    }
  }
}

void check_program(const std::string& program) {
  const base::Descriptor nowhere(::open("/dev/null", O_WRONLY | O_CLOEXEC));
  Child trial({.program = program, .arguments = {"--help"}, .output = nowhere.get()});
  const auto end = std::chrono::steady_clock::now() + kTimeToTry;
  while (trial.reap() && std::chrono::steady_clock::now() < end) pause_for(kTrialPoll);
  if (!trial.has_succeeded()) base::fail("{} {}", program, trial.ending().value_or("hangs"));
}

// Each loaded model in turn. The steward changes nothing meanwhile, and then follows the record:
// with the shares of `memory`, and in the models that it loads later.
void replace_in_several(const base::Instance& instance, swap::Record offer, const Wish& wish) {
  check_for_several(base::with_values({}, offer.settings));
  Wish for_each{wish.services, wish.folder, wish.program};
  const swap::Record::Texts before = swap::read_record(instance).settings;
  for (const auto& [name, value] : offer.settings) {
    const auto old = before.find(name);
    if (name != "memory" && (old == before.end() || old->second != value))
      for_each.settings[name] = value;
  }
  const std::optional<std::uint32_t> context = base::with_values({}, for_each.settings).context;
  const roster::Roster roster = roster::read_roster(instance).value();
  if (offer.settings != before) check_memory(offer, roster);
  for (const std::string service : {"loader", "compute"}) {
    if (wish.services.contains(service))
      check_program(offer.programs[service] = program_for(service, wish, offer));
  }
  for (const auto& [card, residence] : roster) {
    if (!residence) continue;
    if (for_each.settings.contains("context")) {
      for_each.settings["context"] =
          std::to_string(std::min(context.value_or(residence->context), card.max_context));
    }
    const base::Instance part(residence->instance);
    swap::Record its_offer = make_offer(part, for_each);
    if (!for_each.settings.empty() && its_offer.replaced.contains("compute")) {
      its_offer.settings["memory"] =
          base::print_size({residence->memory_bytes + residence->spare_bytes});
    }
    replace(part, std::move(its_offer), for_each, " of " + printable(card.name));
  }
  if (!replace(instance, offer, wish)) swap::write_record(instance, offer);
}

void carry_out(const std::string& name, const Wish& wish) {
  const auto instance = base::Instance::as_owner(name);
  require_running(instance);
  const auto lock = base::FileLock::wait_for(instance.lock_path("swap"));
  swap::Record offer = make_offer(instance, wish);
  if (has_steward(instance)) return replace_in_several(instance, std::move(offer), wish);
  if (!replace(instance, std::move(offer), wish))
    base::fail("instance '{}' has no such service", instance.name());
}

base::Option change_of(const base::Setting& setting, Wish& wish) {
  return {.names = fmt::format("--{}", setting.name),
          .value_name = std::string(setting.value_name),
          .help = std::string(setting.help),
          .take =
              [&](const std::string& text) {
                base::Settings parsed;
                const bool is_path =
                    setting.name == "chat-template" || setting.name.starts_with("tls-");
                setting.parse(parsed, is_path ? absolute_path(text).string() : text);
                wish.settings[std::string(setting.name)] = setting.print(parsed);
              },
          .repeats = setting.repeats,
          .group = "Settings to change"};
}

bool is_instance(std::string_view name) { return name == "instance"; }

}  // namespace

void swap_services(base::Command command, base::Arguments arguments) {
  Wish wish;
  command.options = {
      {"--service", "NAME", "Which to replace: compute, loader or gateway [compute]",
       [&](const std::string& text) {
         if (text != "compute" && text != "loader" && text != "gateway")
           base::fail<base::UsageError>("'{}' is not compute, loader or gateway", text);
         wish.services = {text};
       }},
      {"--binary", "PATH", "Its new program [the last upgrade's, or that beside this program]",
       [&](const std::string& path) { wish.program = absolute_path(path); }},
      {"--keys-from-env", "", "For systemd's reload: the gateway gets this LARDER_API_KEY",
       [&](const std::string&) { wish.takes_keys_from_environment = true; }}};
  for (const base::Setting& setting : base::settings_table()) {
    if (is_swap_flag(setting.name)) command.options.push_back(change_of(setting, wish));
  }
  const auto settings = base::parse_settings(std::move(command), arguments, is_instance);
  if (!settings) return;
  if (wish.takes_keys_from_environment && !wish.services.contains("gateway"))
    base::fail<base::UsageError>("--keys-from-env goes with --service gateway");
  if (wish.services.empty() && (wish.settings.empty() || !wish.program.empty()))
    wish.services = {"compute"};
  if (wish.services.contains("compute")) wish.services.emplace("worker");
  carry_out(settings->instance, wish);
}

void upgrade(base::Command command, base::Arguments arguments) {
  Wish wish{.services = {"loader", "compute", "gateway", "worker"}, .folder = ""};
  command.options = {{"--from", "FOLDER", "Where the new services are [beside this program]",
                      [&](const std::string& text) { wish.folder = absolute_path(text); }}};
  const auto settings = base::parse_settings(std::move(command), arguments, is_instance);
  if (settings) carry_out(settings->instance, wish);
}

}  // namespace larder::cli
