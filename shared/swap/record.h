// What an instance runs, where that differs from what it was started with. It is a file in the
// instance's folder, which every service reads as it starts. A swap writes the next one beside it
// as an offer, and a rename then changes all services at once. It is CBOR, since a path need not be
// UTF-8, and a reader passes over what it does not know.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "shared/base/instance.h"

namespace larder::swap {

struct Record {
  using Texts = std::map<std::string, std::string>;

  std::string id;                  // of the swap that made it
  std::set<std::string> replaced;  // the services, in that swap
  Texts variables;                 // for the environment of its successors

  Texts programs;      // by service
  std::string folder;  // that the last upgrade named, if it named one
  Texts settings;      // by name; they win over a service's arguments

  // Of the start: where relative paths begin, the file of settings if there was one, all values as
  // that last gave them, and the names of those that the start gave otherwise.
  std::string directory;
  std::string file;
  Texts from_file;
  std::set<std::string> overridden;

  std::string keys_digest;  // of LARDER_API_KEY, at the start or at the last reload under systemd

  // The setting `chat-template`, and what that file held.
  std::string template_path;
  std::string template_text;
};

// An empty one if there is none.
Record read_record(const base::Instance& instance);
void write_record(const base::Instance& instance, const Record& record);

// For a process that is to start afresh as it is now. Taking it removes it.
void write_own_record(const base::Instance& instance, const std::string& service,
                      const Record& record);
std::optional<Record> take_own_record(const base::Instance& instance, const std::string& service);

void write_offer(const base::Instance& instance, const Record& offer);
// Throws if it has been withdrawn.
Record read_offer(const base::Instance& instance, const std::string& id);

// Of the two, only the first to be called for an offer takes effect. Each returns whether the offer
// is then the record.
bool accept_offer(const base::Instance& instance, const std::string& id);
bool withdraw_offer(const base::Instance& instance, const std::string& id);

// For a service that starts, since it might not suit those of a swap that is under way.
void withdraw_offers(const base::Instance& instance);

}  // namespace larder::swap
