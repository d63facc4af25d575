// A repository on the hub, at the commit that was `main` when this was made, and the connections
// to it. One thread uses it.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>

#include "services/cli/http/client.h"
#include "services/cli/hub/documents.h"
#include "services/cli/terminal/progress.h"
#include "shared/checkpoint/gguf_roles.h"

namespace larder::cli {

inline constexpr std::size_t kMostRequestsAtOnce = 8;

class RemoteRepo {
 public:
  using Clock = std::chrono::steady_clock;

  explicit RemoteRepo(std::string repo);

  const std::string& name() const { return repo_; }
  const std::string& commit() const { return commit_; }
  const Listing& listing() const { return listing_; }
  checkpoint::FileSizes sizes() const;

  HttpSession& session() { return session_; }
  HttpRequest request_for(const std::string& file) const;

  // HttpSession::run. `progress`, if there is one, makes way for a note about the rate limit.
  void run(bool wait, Progress* progress);

  // Throws unless the reply is a success: a NetworkError, if another try may help.
  void check(const std::string& url, const HttpReply& reply);

  // Whether the hub has asked for no requests for now.
  bool is_rate_limited() const { return Clock::now() < limited_until_; }

 private:
  HttpRequest request_to(std::string url) const;
  HttpReply get(const std::string& url);
  bool heed_rate_limit(const HttpReply& reply);

  std::string repo_;
  std::string endpoint_;
  std::string token_;
  std::string commit_;
  Listing listing_;
  HttpSession session_;
  Clock::time_point limited_until_;
  std::optional<unsigned> untold_wait_s_;
};

}  // namespace larder::cli
