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
  const Key key(tenant, id);
  auto stored = std::make_shared<const StoredResponse>(std::move(response));
  const std::scoped_lock lock(mutex_);
  if (!recent_.put(key, std::move(stored), bytes)) return false;
  if (send_) send_from(std::prev(recent_.entries().end()));
  return true;
}

void ResponseStore::send_from(std::list<Recent::Entry>::const_iterator first) const {
  base::Json all = base::Json::array();
  for (; first != recent_.entries().end(); ++first) {
    all.push_back({{"tenant", first->key.first},
                   {"id", first->key.second},
                   {"response", first->value->response},
                   {"items", first->value->items}});
  }
  std::string text;
  base::Json::to_cbor(all, text);
  send_(text);
}

void ResponseStore::copy_to(std::function<void(const std::string&)> send) {
  const std::scoped_lock lock(mutex_);
  send_ = std::move(send);
  send_from(recent_.entries().begin());
}

void ResponseStore::put_all(const std::string& text) {
  for (const base::Json& one : base::Json::from_cbor(text))
    put(one.at("tenant"), one.at("id").get<std::string>(), {one.at("response"), one.at("items")});
}

std::shared_ptr<const StoredResponse> ResponseStore::find(const base::Tenant& tenant,
                                                          std::string_view id) {
  const std::scoped_lock lock(mutex_);
  return recent_.find(Key(tenant, id)).value_or(nullptr);
}

bool ResponseStore::erase(const base::Tenant& tenant, std::string_view id) {
  const std::scoped_lock lock(mutex_);
  return recent_.take(Key(tenant, id)).has_value();
}

}  // namespace larder::gateway::api
