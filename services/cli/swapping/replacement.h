// Replaces some of an instance's services, all or none; shared/swap/words.h has the protocol.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "shared/swap/record.h"

namespace larder::cli {

// "loader", and "compute" and "gateway" or else "worker".
std::set<std::string> services_of(const base::Instance& instance);

// Those that the offer names, with its programs. The caller holds the instance's lock on swaps.
// Returns the new processes, by service. If it throws, the old services go on.
std::map<std::string, pid_t> replace_services(const base::Instance& instance,
                                              const swap::Record& offer);

}  // namespace larder::cli
