#include "services/cli/hub/remote_reader.h"

#include <algorithm>
#include <list>
#include <vector>

#include "shared/base/units.h"

namespace larder::cli {
namespace {

constexpr std::uint64_t kMostWindowBytes = 8 * base::kMiB;
constexpr std::uint64_t kMostHeldBytes = 256 * base::kMiB;

std::vector<std::string> fetch_all(RemoteRepo& remote, const std::vector<Range>& ranges) {
  std::uint64_t done = 0, total = 0;
  for (const Range& range : ranges) total += range.end - range.begin;
  Progress progress("reading headers", Progress::Unit::kBytes);
  std::vector<std::string> replies(ranges.size());
  std::list<RangeRequest> running;
  for (std::size_t next = 0; next < ranges.size() || !running.empty();) {
    for (; next < ranges.size() && running.size() < kMostRequestsAtOnce; ++next) {
      running.emplace_back(remote, ranges[next], [&, next](std::uint64_t, std::string_view data) {
        replies[next] += data;
        done += data.size();
      });
    }
    if (running.remove_if([](RangeRequest& request) { return request.step(); }) == 0)
      remote.run(true, &progress);
    progress.show(done, total);
  }
  return replies;
}

}  // namespace

std::string_view RemoteReader::held(const std::string& file, std::uint64_t offset) const {
  const auto after = windows_.upper_bound({file, offset});
  if (after == windows_.begin()) return {};
  const auto& [start, data] = *std::prev(after);
  if (start.first != file || offset - start.second >= data.size()) return {};
  return std::string_view(data).substr(offset - start.second);
}

void RemoteReader::prefetch(std::span<const Range> ranges) {
  if (held_bytes_ > kMostHeldBytes) {
    windows_.clear();
    held_bytes_ = 0;
  }
  std::vector<Range> wanted;
  std::uint64_t wanted_bytes = 0;
  for (Range range : ranges) {
    range.end = std::min(range.end, remote_.listing().at(range.file).bytes);
    if (range.begin >= range.end || !held(range.file, range.begin).empty()) continue;
    if (wanted_bytes > kMostHeldBytes) break;  // the rest is fetched as it is read
    wanted_bytes += range.end - range.begin;
    wanted.push_back(std::move(range));
  }
  std::vector<std::string> replies = fetch_all(remote_, wanted);
  for (std::size_t i = 0; i < wanted.size(); ++i)
    windows_[{wanted[i].file, wanted[i].begin}] = std::move(replies[i]);
  held_bytes_ += wanted_bytes;
}

std::uint64_t RemoteReader::read_bytes(const std::string& file) const {
  std::uint64_t bytes = 0;
  for (auto window = windows_.lower_bound({file, 0});
       window != windows_.end() && window->first.first == file; ++window) {
    bytes += window->second.size();
  }
  return bytes;
}

std::string RemoteReader::read(const std::string& file, std::uint64_t offset, std::uint64_t bytes) {
  if (offset + bytes > remote_.listing().at(file).bytes)
    base::fail("{} has no byte {}", file, offset + bytes - 1);
  std::string data;
  while (data.size() < bytes) {
    const std::uint64_t at = offset + data.size(), left = bytes - data.size();
    if (held(file, at).empty()) {
      // A header that has gone on for so long may well go on for as long again.
      const std::uint64_t ahead =
          std::clamp(at <= 2 * read_bytes(file) ? at : 0, kLeastWindowBytes, kMostWindowBytes);
      const Range window{file, at, at + std::max(left, ahead)};
      prefetch({&window, 1});
    }
    data += held(file, at).substr(0, left);
  }
  return data;
}

}  // namespace larder::cli
