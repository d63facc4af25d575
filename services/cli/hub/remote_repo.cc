#include "services/cli/hub/remote_repo.h"

#include <charconv>
#include <utility>

#include "services/cli/hub/environment.h"
#include "services/cli/terminal/output.h"

namespace larder::cli {
namespace {

constexpr std::chrono::seconds kMaxSilence(120);
constexpr int kMaxListingPages = 100;
constexpr long kForbidden = 403;
constexpr long kTooManyRequests = 429;
constexpr unsigned kRateWindowSeconds = 300;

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

}  // namespace

RemoteRepo::RemoteRepo(std::string repo)
    : repo_(std::move(repo)), endpoint_(hub_endpoint()), token_(hub_token()) {
  const std::string api = fmt::format("{}/api/models/{}", endpoint_, repo_);
  std::string url = api + "/revision/main";
  commit_ = parse_commit(get(url).body, url);
  url = fmt::format("{}/tree/{}?recursive=true", api, commit_);
  for (int page = 0; !url.empty(); ++page) {
    if (page == kMaxListingPages) base::fail("{} lists over {} pages of files", repo_, page);
    const HttpReply reply = get(url);
    listing_.merge(parse_listing(reply.body, url));
    url = next_page(reply.link);
    // A mirror may pass on the hub's own links, and the token goes to the endpoint alone.
    if (!url.empty()) {
      url = fmt::format("{}/tree/{}?{}", api, commit_, url.substr(url.find('?') + 1));
    }
  }
}

checkpoint::FileSizes RemoteRepo::sizes() const {
  checkpoint::FileSizes sizes;
  for (const auto& [file, blob] : listing_) sizes[file] = blob.bytes;
  return sizes;
}

HttpRequest RemoteRepo::request_for(const std::string& file) const {
  HttpRequest request =
      request_to(fmt::format("{}/{}/resolve/{}/{}", endpoint_, repo_, commit_, escape_path(file)));
  request.file_bytes = listing_.at(file).bytes;
  return request;
}

HttpRequest RemoteRepo::request_to(std::string url) const {
  return {.url = std::move(url), .token = token_, .max_silence = kMaxSilence};
}

void RemoteRepo::run(bool wait, Progress* progress) {
  if (const auto seconds = std::exchange(untold_wait_s_, std::nullopt)) {
    if (progress != nullptr) progress->erase();
    print_note(fmt::format("waiting {} s for the hub's rate limit", *seconds));
  }
  session_.run(wait);
}

HttpReply RemoteRepo::get(const std::string& url) {
  HttpReply reply = session_.fetch(request_to(url));
  if (heed_rate_limit(reply)) {
    while (is_rate_limited()) run(true, nullptr);
    reply = session_.fetch(request_to(url));
  }
  check(url, reply);
  return reply;
}

bool RemoteRepo::heed_rate_limit(const HttpReply& reply) {
  const std::optional<unsigned> seconds = seconds_to_reset(reply.rate_limit);
  if (reply.status != kTooManyRequests || !seconds) return false;
  if (!is_rate_limited()) untold_wait_s_ = seconds;
  limited_until_ = Clock::now() + std::chrono::seconds(*seconds + 1);  // it may be rounded down
  return true;
}

void RemoteRepo::check(const std::string& url, const HttpReply& reply) {
  if (reply.ok()) return;
  heed_rate_limit(reply);
  if (reply.status == 408 || reply.status == kTooManyRequests || reply.status >= 500) {
    base::fail<NetworkError>("{}: the hub answered {}", url, reply.status);
  }
  // The hub has granted access, and signs a new URL for each request.
  if (reply.status == kForbidden && reply.from_elsewhere)
    base::fail<NetworkError>("{}: the hub's storage answered {}", url, reply.status);
  base::fail(
      "the hub refused {} ({} for {}): check the name; a gated or private model needs HF_TOKEN",
      repo_, reply.status, url);
}

}  // namespace larder::cli
