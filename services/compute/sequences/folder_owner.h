// A state folder's unsalted conversations belong to one tenant, its owner, which it records once.
// A folder from before keys were isolated has only such conversations, and does not say whose they
// are. They go to the first key of the first instance that opens it, and stay that key's however
// the list of keys changes. An instance without keys uses them too, since it keeps nobody out.
#pragma once

#include <filesystem>

#include "shared/base/options.h"
#include "shared/base/tenant.h"

namespace larder::compute {

// Does nothing if there is no `state-dir`, it has an owner, or keys are not isolated.
void record_folder_owner(const std::filesystem::path& state_dir, const base::ServerOptions& server);

// No key's, if the record is missing or damaged.
base::Tenant read_folder_owner(const std::filesystem::path& state_dir);

}  // namespace larder::compute
