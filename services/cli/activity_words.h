// The part of `larder status` that says what the instance is doing.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace larder::cli {

// Words from a gateway's /status. Each is empty where there is nothing to say, or where the gateway
// is of an earlier release and does not tell.
struct ActivityWords {
  explicit ActivityWords(const std::string& status_json);

  std::string version;
  std::string trouble;                         // why it is not ready, or that it is draining
  std::map<std::string, std::string> history;  // for each service: its restarts and swaps
  std::string room;                            // in the KV cache
  std::vector<std::string> requests;           // their counts, and then a line for each
};

}  // namespace larder::cli
