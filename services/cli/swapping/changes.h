// Which settings a swap changes, and which services that takes.
#pragma once

#include <set>
#include <string>

#include "shared/base/settings.h"
#include "shared/swap/record.h"

namespace larder::cli {

// Whether `larder swap` has a flag for it.
bool is_swap_flag(std::string_view setting);

// The record of an instance that starts with these settings. Throws if its template cannot be read.
swap::Record first_record(const base::Settings& settings);

// For a reload under systemd, which has the unit's environment as it is now, while a successor
// would have its predecessor's. Keys that a swap has set stay, unless the variable has changed.
void take_keys_from_environment(const base::Instance& instance, swap::Record& offer);

// Puts into `offer`, a copy of the record, what has been edited in the instance's file of settings,
// and then `flags`. Returns the services that use what has changed. An edit that only a restart can
// apply is left out, with a note.
std::set<std::string> change_settings(const base::Instance& instance, swap::Record& offer,
                                      const swap::Record::Texts& flags);

}  // namespace larder::cli
