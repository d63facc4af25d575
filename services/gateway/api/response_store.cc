#include "services/gateway/api/response_store.h"

#include <nlohmann/json.hpp>

#include "shared/base/json.h"

namespace larder::gateway::api {
namespace {

// The nodes of the list and the index, the shared block, and the allocator's headers.
constexpr std::size_t kEntryBytes = 512;

}  // namespace

bool ResponseStore::put(const base::Tenant& tenant, std::string_view id, StoredResponse response) {
  response.response.shrink_to_fit();
  response.items.shrink_to_fit();
  const std::size_t bytes =
      kEntryBytes + 2 * id.size() + response.response.capacity() + response.items.capacity();
  if (bytes > max_bytes_) return false;
  const Key key(tenant, id);
  auto stored = std::make_shared<const StoredResponse>(std::move(response));
  const std::scoped_lock lock(mutex_);
  remove(key);
  while (bytes_ + bytes > max_bytes_) remove(entries_.front().key);
  index_.emplace(key, entries_.insert(entries_.end(), {key, std::move(stored), bytes}));
  bytes_ += bytes;
  if (send_) send_from(std::prev(entries_.end()));
  return true;
}

void ResponseStore::send_from(std::list<Entry>::const_iterator first) const {
  base::Json all = base::Json::array();
  for (; first != entries_.end(); ++first) {
    all.push_back({{"tenant", first->key.first},
                   {"id", first->key.second},
                   {"response", first->response->response},
                   {"items", first->response->items}});
  }
  std::string text;
  base::Json::to_cbor(all, text);
  send_(text);
}

void ResponseStore::copy_to(std::function<void(const std::string&)> send) {
  const std::scoped_lock lock(mutex_);
  send_ = std::move(send);
  send_from(entries_.begin());
}

void ResponseStore::put_all(const std::string& text) {
  for (const base::Json& one : base::Json::from_cbor(text))
    put(one.at("tenant"), one.at("id").get<std::string>(), {one.at("response"), one.at("items")});
}

std::shared_ptr<const StoredResponse> ResponseStore::find(const base::Tenant& tenant,
                                                          std::string_view id) {
  const std::scoped_lock lock(mutex_);
  const auto found = index_.find(Key(tenant, id));
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return found->second->response;
}

bool ResponseStore::erase(const base::Tenant& tenant, std::string_view id) {
  const std::scoped_lock lock(mutex_);
  return remove(Key(tenant, id));
}

bool ResponseStore::remove(const Key& key) {
  const auto node = index_.extract(key);
  if (!node) return false;
  bytes_ -= node.mapped()->bytes;
  entries_.erase(node.mapped());
  return true;
}

}  // namespace larder::gateway::api
