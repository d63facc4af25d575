// A repository on the hub, at the commit that was `main` when this was made.
#pragma once

#include <filesystem>
#include <string>

#include "services/cli/http/client.h"
#include "services/cli/hub/documents.h"

namespace larder::cli {

class RemoteRepo {
 public:
  explicit RemoteRepo(std::string repo);

  const std::string& commit() const { return commit_; }
  const Listing& listing() const { return listing_; }

  // Puts the file's verified blob into `blobs`, resuming after a broken connection. The caller
  // holds the blob's lock.
  void download(const std::string& file, const std::filesystem::path& blobs) const;

  // Exactly these bytes of a file.
  std::string read(const std::string& file, std::uint64_t offset, std::uint64_t bytes) const;

 private:
  std::string url_of(const std::string& file) const;
  HttpReply get(HttpRequest request) const;

  std::string repo_;
  std::string endpoint_;
  std::string token_;
  std::string commit_;
  Listing listing_;
};

}  // namespace larder::cli
