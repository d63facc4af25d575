#include "services/cli/hub/range_request.h"

#include <algorithm>
#include <utility>

namespace larder::cli {
namespace {

constexpr int kMaxFruitlessAttempts = 5;
constexpr std::chrono::milliseconds kFirstRetryDelay(250);
constexpr long kPartialContent = 206;

}  // namespace

RangeRequest::RangeRequest(RemoteRepo& remote, const Range& range, Sink sink)
    : remote_(remote),
      request_(remote.request_for(range.file)),
      sink_(std::move(sink)),
      takes_whole_file_(range.may_skip || (range.begin == 0 && range.end == request_.file_bytes)),
      next_(range.begin),
      end_(range.end) {
  request_.end_byte = takes_whole_file_ ? 0 : end_;
  request_.on_body = [this](long status, std::string_view data) { take(status, data); };
}

bool RangeRequest::step() {
  if (transfer_) {
    if (!transfer_->done()) return false;
    conclude(*std::exchange(transfer_, nullptr));
  }
  if (next_ == end_) return true;
  if (RemoteRepo::Clock::now() >= retry_at_ && !remote_.is_rate_limited()) start();
  return false;
}

void RangeRequest::start() {
  request_.first_byte = next_;
  reply_offset_.reset();
  transfer_ = std::make_unique<HttpTransfer>(remote_.session(), request_);
}

void RangeRequest::take(long status, std::string_view data) {
  if (status != kPartialContent && !takes_whole_file_)
    base::fail<NoRanges>("{} cannot be read in part; `larder pull` the model first", request_.url);
  const std::uint64_t offset = reply_offset_.value_or(status == kPartialContent ? next_ : 0);
  reply_offset_ = offset + data.size();
  if (*reply_offset_ > end_)
    base::fail("{} is longer than the {} bytes that were expected", request_.url, end_);
  if (*reply_offset_ <= next_) return;  // the server began again
  sink_(next_, data.substr(next_ - offset));
  next_ = *reply_offset_;
}

void RangeRequest::conclude(HttpTransfer& transfer) try {
  remote_.check(request_.url, transfer.result());
  if (next_ < end_) base::fail<NetworkError>("{} ended early", request_.url);
} catch (const NetworkError& error) {
  fruitless_ = next_ > request_.first_byte ? 0 : fruitless_ + 1;
  if (fruitless_ == kMaxFruitlessAttempts) base::fail("{}; try again to resume", error.what());
  retry_at_ = RemoteRepo::Clock::now() + kFirstRetryDelay * (1 << fruitless_);
}

}  // namespace larder::cli
