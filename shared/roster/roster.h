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
  std::string instance;      // that has its loader and compute
  std::uint64_t serial = 0;  // no other stay has it, though `instance` is used again
  bool is_ready = false;     // else it is loading
  std::uint64_t memory_bytes = 0;
  std::uint32_t context = 0;
};

struct Entry {
  Card card;
  std::optional<Residence> residence;
};

using Roster = std::vector<Entry>;

// Empty unless the instance serves several models.
std::optional<Roster> read_roster(const base::Instance& instance);
void write_roster(const base::Instance& instance, const Roster& roster);

// The entry that a request means, or null. Letter case counts only where two names differ in
// nothing else, ":latest" may follow, and the only entry of a roster answers to any name.
const Entry* find_entry(const Roster& roster, std::string_view name);

}  // namespace larder::roster
