// The responses that a later request may name. They are kept in memory, each for the tenant that
// asked for it, and the least recently used go first. Any thread may call it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "services/gateway/generation/recent.h"
#include "shared/base/tenant.h"
#include "shared/base/units.h"

namespace larder::gateway::api {

// JSON text. It needs no earlier response.
struct StoredResponse {
  std::string response;  // the reply
  std::string items;     // the whole conversation's input and output
};

class ResponseStore {
 public:
  // Bookkeeping included. The budget counts it.
  static constexpr std::size_t kMaxBytes = 32 * base::kMiB;

  explicit ResponseStore(std::size_t max_bytes = kMaxBytes) : recent_(max_bytes) {}

  // False, changing nothing, if it is larger than the store.
  bool put(const base::Tenant& tenant, std::string_view id, StoredResponse response);

  // Null if this tenant has none of that id. Finding one counts as a use.
  std::shared_ptr<const StoredResponse> find(const base::Tenant& tenant, std::string_view id);

  // Whether there was one.
  bool erase(const base::Tenant& tenant, std::string_view id);

  // For a successor: gives `send` all that there are, and from now on each that is put. Its text is
  // CBOR, which put_all() takes in any release.
  void copy_to(std::function<void(const std::string&)> send);
  void put_all(const std::string& text);

 private:
  using Key = std::pair<base::Tenant, std::string>;
  using Recent = generation::Recent<Key, std::shared_ptr<const StoredResponse>>;

  void send_from(std::list<Recent::Entry>::const_iterator first) const;

  std::mutex mutex_;
  Recent recent_;
  std::function<void(const std::string&)> send_;
};

}  // namespace larder::gateway::api
