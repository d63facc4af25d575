// The models that an instance serves, and which of them are loaded. With several models it is a
// file in the instance's folder, which only the steward writes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/base/instance.h"
#include "shared/roster/card.h"

namespace larder::roster {

// A model's stay in memory.
struct Residence {
  std::string instance;   // that has its loader and compute; no other stay has this name
  bool is_ready = false;  // else it is loading
  std::uint64_t memory_bytes = 0;
  std::uint32_t context = 0;
  std::string mmproj;             // the setting, as its compute has it
  std::uint64_t least_bytes = 0;  // the `memory` in which it could stay, alone
  std::uint64_t spare_bytes = 0;  // that a swap may add to its share
};

struct Entry {
  Card card;
  std::optional<Residence> residence;
};

using Roster = std::vector<Entry>;

// Empty unless the instance serves several models.
std::optional<Roster> read_roster(const base::Instance& instance);
void write_roster(const base::Instance& instance, const Roster& roster);

// The entry of that name, or null. Letter case counts only where two names differ in nothing else,
// and ":latest" or ".gguf" may be added or left out.
const Entry* find_named(const Roster& roster, std::string_view name);

// The same, but the only entry of a roster answers to any name.
const Entry* find_entry(const Roster& roster, std::string_view name);

// Whether the gateway takes bodies as large as images need. Downloads may come to include such a
// model at any time.
bool takes_media(const Roster& roster, bool is_of_downloads);

}  // namespace larder::roster
