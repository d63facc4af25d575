// The one secret that workers and their users share. Both ends make the same CURVE key pair of it,
// and each accepts only a peer that proves to have that pair.
#pragma once

#include <optional>
#include <string>

#include "shared/base/options.h"

namespace larder::wire {

// In Z85, as ZeroMQ takes them.
struct Key {
  std::string secret_half;
  std::string public_half;
};

// Read from `key_file`. Empty if no file is named, which throws a UsageError unless
// `host` is on loopback.
std::optional<Key> key_for(const std::string& host, const std::string& key_file);

// The same, for each of `workers`.
void check_worker_key(const base::Workers& workers);

// Of HOST:PORT.
std::string host_of(const std::string& address);

}  // namespace larder::wire
