#include "services/compute/sequences/folder_owner.h"

#include <span>

#include "shared/base/log.h"
#include "shared/store/state_file.h"

namespace larder::compute {
namespace {

constexpr const char* kFileName = "conversations.owner";

}  // namespace

void record_folder_owner(const std::filesystem::path& state_dir,
                         const base::ServerOptions& server) {
  if (state_dir.empty() || !server.isolate_keys) return;
  const std::filesystem::path path = state_dir / kFileName;
  const base::Tenant owner = base::tenant_of(server.first_api_key());
  try {
    if (std::filesystem::exists(path)) return;
    store::create_state_folder(state_dir);
    store::write_state_file(path, store::StateKind::kOwner, 0, std::as_bytes(std::span(owner)));
  } catch (const std::exception& error) {
    base::log_warning("the saved conversations' owner was not recorded: {}", error.what());
  }
}

base::Tenant read_folder_owner(const std::filesystem::path& state_dir) {
  base::Tenant owner{};
  const bool found = store::read_state_file(state_dir / kFileName, store::StateKind::kOwner, 0,
                                            std::as_writable_bytes(std::span(owner)));
  return found ? owner : base::Tenant{};
}

}  // namespace larder::compute
