#include "services/cli/hub/remote_repo.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "services/cli/hub/environment.h"
#include "services/cli/hub/partial_blob.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

constexpr std::chrono::seconds kMaxSilence(120);
constexpr int kMaxListingPages = 100;
constexpr int kMaxFruitlessAttempts = 5;
constexpr std::chrono::milliseconds kFirstRetryDelay(250);
constexpr long kPartialContent = 206;
constexpr long kTooManyRequests = 429;
constexpr unsigned kRateWindowSeconds = 300;
// The hub's storage refuses a request for all of a very large file.
constexpr std::uint64_t kMostRequestBytes = base::kGiB;

// From a Link header such as `<URL>; rel="next"`; empty on the last page.
std::string next_page(const std::string& link) {
  const std::size_t relation = link.find("rel=\"next\"");
  if (relation == std::string::npos) return "";
  const std::size_t start = link.rfind('<', relation) + 1;
  return link.substr(start, link.find('>', start) - start);
}

// From a RateLimit header such as `"api";r=0;t=55`.
std::optional<unsigned> seconds_to_reset(std::string_view header) {
  const std::size_t at = header.find("t=");
  if (at == std::string_view::npos) return {};
  unsigned seconds = 0;
  const auto parsed = std::from_chars(header.begin() + at + 2, header.end(), seconds);
  if (parsed.ec != std::errc() || seconds > kRateWindowSeconds) return {};
  return seconds;
}

// Calls `attempt` until done() is `bytes`, for as long as attempts get further.
void persist(const std::function<std::uint64_t()>& done, std::uint64_t bytes,
             const std::function<void()>& attempt) {
  std::uint64_t furthest = done();
  for (int fruitless = 0; done() < bytes;) {
    try {
      attempt();
    } catch (const NetworkError& error) {
      fruitless = done() > furthest ? 0 : fruitless + 1;
      furthest = std::max(furthest, done());
      if (fruitless == kMaxFruitlessAttempts) base::fail("{}; try again to resume", error.what());
      pause_for(kFirstRetryDelay * (1 << fruitless));
    }
  }
}

}  // namespace

RemoteRepo::RemoteRepo(std::string repo)
    : repo_(std::move(repo)), endpoint_(hub_endpoint()), token_(hub_token()) {
  const std::string api = fmt::format("{}/api/models/{}", endpoint_, repo_);
  std::string url = api + "/revision/main";
  commit_ = parse_commit(get({.url = url}).body, url);
  url = fmt::format("{}/tree/{}?recursive=true", api, commit_);
  for (int page = 0; !url.empty(); ++page) {
    if (page == kMaxListingPages) base::fail("{} lists over {} pages of files", repo_, page);
    const HttpReply reply = get({.url = url});
    listing_.merge(parse_listing(reply.body, url));
    url = next_page(reply.link);
    // A mirror may pass on the hub's own links, and the token goes to the endpoint alone.
    if (!url.empty()) {
      url = fmt::format("{}/tree/{}?{}", api, commit_, url.substr(url.find('?') + 1));
    }
  }
}

HttpReply RemoteRepo::get(HttpRequest request) const {
  request.token = token_;
  request.max_silence = kMaxSilence;
  HttpReply reply = fetch(request);
  if (const auto seconds = seconds_to_reset(reply.rate_limit);
      seconds && reply.status == kTooManyRequests) {
    print_note(fmt::format("waiting {} s for the hub's rate limit", *seconds));
    pause_for(std::chrono::seconds(*seconds + 1));  // in case it was rounded down
    reply = fetch(request);
  }
  if (reply.ok()) return reply;
  if (reply.status == 408 || reply.status == kTooManyRequests || reply.status >= 500) {
    base::fail<NetworkError>("{}: the hub answered {}", request.url, reply.status);
  }
  base::fail(
      "the hub refused {} ({} for {}): check the name; a gated or private model needs HF_TOKEN",
      repo_, reply.status, request.url);
}

std::string RemoteRepo::url_of(const std::string& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", endpoint_, repo_, commit_, escape_path(file));
}

std::string RemoteRepo::read(const std::string& file, std::uint64_t offset,
                             std::uint64_t bytes) const {
  const std::string url = url_of(file);
  std::string data;
  const auto take = [&](long status, std::string_view piece) {
    if ((status != kPartialContent && bytes < listing_.at(file).bytes) ||
        data.size() + piece.size() > bytes)
      base::fail("{} cannot be read in part; `larder pull` the model first", url);
    data += piece;
  };
  persist([&] { return data.size(); }, bytes,
          [&] {
            get({.url = url,
                 .first_byte = offset + data.size(),
                 .end_byte = offset + bytes,
                 .on_body = take});
            if (data.size() < bytes) base::fail<NetworkError>("{} ended early", url);
          });
  return data;
}

void RemoteRepo::download(const std::string& file, const std::filesystem::path& blobs) const {
  const Blob& blob = listing_.at(file);
  const std::string url = url_of(file);
  Progress progress(file, Progress::Unit::kBytes);
  PartialBlob partial(blobs, blob, progress);

  const auto attempt = [&] {
    bool first_piece = true;
    const auto take = [&](long status, std::string_view piece) {
      if (std::exchange(first_piece, false) && status != kPartialContent) partial.restart();
      if (partial.bytes() + piece.size() > blob.bytes) {
        base::fail("{} is longer than the {} bytes that the hub lists", url, blob.bytes);
      }
      partial.append(piece);
      progress.show(partial.bytes(), blob.bytes);
    };
    const std::uint64_t end = std::min(blob.bytes, partial.bytes() + kMostRequestBytes);
    get({.url = url,
         .first_byte = partial.bytes(),
         .end_byte = blob.bytes > kMostRequestBytes ? end : 0,
         .on_body = take});
    if (partial.bytes() < end) base::fail<NetworkError>("{} ended early", url);
  };

  // What an earlier run left may be the damaged part, so it earns a second try.
  for (int tries = partial.bytes() > 0 ? 2 : 1; tries > 0; --tries) {
    persist([&] { return partial.bytes(); }, blob.bytes, attempt);
    if (partial.finish()) return;
  }
  std::filesystem::remove(PartialBlob::path_of(blobs, blob));
  base::fail("{} does not have the hash that the hub lists ({}); it was discarded", url, blob.hash);
}

}  // namespace larder::cli
