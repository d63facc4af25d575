#include "shared/roster/roster.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "shared/base/json.h"
#include "shared/base/read_file.h"
#include "shared/base/spelling.h"
#include "shared/base/units.h"
#include "shared/base/write_file.h"

namespace larder::roster {

// A gateway of a later release may read the file, so a member that is missing has its default.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Card, name, path, bytes, modified_s, fingerprint,
                                                format, family, weight_type, parameters, hidden,
                                                max_context, task, sees, hears)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Residence, instance, is_ready, memory_bytes,
                                                context, mmproj, least_bytes, spare_bytes)

namespace {

constexpr std::uint64_t kMostRosterBytes = 16 * base::kMiB;

// It is CBOR, since a path need not be UTF-8.
std::filesystem::path roster_path(const base::Instance& instance) {
  return instance.folder() / "roster";
}

std::string plain_name(std::string_view name) {
  std::string plain = base::lower_case(base::trim(name));
  for (const std::string_view ending : {":latest", ".gguf"}) {
    if (plain.ends_with(ending)) plain.resize(plain.size() - ending.size());
  }
  return plain;
}

}  // namespace

std::optional<Roster> read_roster(const base::Instance& instance) {
  if (std::error_code none; !std::filesystem::exists(instance.steward_socket_path(), none))
    return {};
  Roster roster;
  for (const base::Json& entry :
       base::Json::from_cbor(base::read_file(roster_path(instance), kMostRosterBytes))) {
    roster.push_back({.card = entry.at("card").get<Card>()});
    if (entry.contains("residence")) roster.back().residence = entry["residence"].get<Residence>();
  }
  return roster;
}

void write_roster(const base::Instance& instance, const Roster& roster) {
  base::Json entries = base::Json::array();
  for (const Entry& entry : roster) {
    entries.push_back({{"card", entry.card}});
    if (entry.residence) entries.back()["residence"] = *entry.residence;
  }
  std::string bytes;
  base::Json::to_cbor(entries, bytes);
  base::replace_file(roster_path(instance), bytes, base::Readers::kOwner);
}

const Entry* find_entry(const Roster& roster, std::string_view name) {
  return roster.size() == 1 ? roster.data() : find_named(roster, name);
}

bool takes_media(const Roster& roster, bool is_of_downloads) {
  return is_of_downloads || std::ranges::any_of(roster, [](const Entry& entry) {
           return entry.card.sees || entry.card.hears;
         });
}

const Entry* find_named(const Roster& roster, std::string_view name) {
  auto found = std::ranges::find(roster, name, [](const Entry& one) { return one.card.name; });
  if (found == roster.end()) {
    found = std::ranges::find(roster, plain_name(name),
                              [](const Entry& one) { return plain_name(one.card.name); });
  }
  return found == roster.end() ? nullptr : &*found;
}

}  // namespace larder::roster
