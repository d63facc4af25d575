// Part of a file on the hub, asked for again from where it broke off for as long as attempts get
// further. It never blocks, so that several can run at once. A download owns it, on one thread.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "services/cli/hub/remote_repo.h"

namespace larder::cli {

// The server answered a request for a part with the whole file.
class NoRanges : public base::Error {
 public:
  using Error::Error;
};

struct Range {
  std::string file;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  bool may_skip =
      false;  // it runs to the file's end, and may be cut from a reply of the whole file
};

class RangeRequest {
 public:
  // Gets each byte once, in order, with its offset in the file.
  using Sink = std::function<void(std::uint64_t offset, std::string_view data)>;

  RangeRequest(RemoteRepo& remote, const Range& range, Sink sink);
  RangeRequest(const RangeRequest&) = delete;
  RangeRequest& operator=(const RangeRequest&) = delete;

  // To be called between runs of the repository. Returns whether all has arrived. Throws NoRanges,
  // an Error when it gives up, or what the sink threw.
  bool step();

 private:
  void start();
  void take(long status, std::string_view data);
  void conclude(HttpTransfer& transfer);

  RemoteRepo& remote_;
  HttpRequest request_;
  Sink sink_;
  bool takes_whole_file_;
  std::uint64_t next_;  // the first byte that the sink has not had
  std::uint64_t end_;
  std::optional<std::uint64_t> reply_offset_;  // of the next byte of this attempt's reply
  int fruitless_ = 0;
  RemoteRepo::Clock::time_point retry_at_;
  std::unique_ptr<HttpTransfer> transfer_;
};

}  // namespace larder::cli
