#include "services/gateway/media/decoder.h"

#include <unistd.h>

#include <algorithm>
#include <cassert>
#include <optional>

#include "services/gateway/media/child.h"
#include "services/gateway/media/image.h"
#include "services/gateway/media/job.h"
#include "services/gateway/media/shares.h"
#include "shared/base/units.h"

// A file may have taken the child over, so nothing that the child says is used unchecked.

namespace larder::gateway::media {
namespace {

constexpr std::size_t kMostMessageBytes = 1024;

using Results = std::vector<std::string>;

struct Order {
  std::string_view subject;  // "image" or "sound"
  std::string_view file;
  std::string job;
  std::vector<std::uint64_t> most_bytes;  // of each result
};

void expect_of_child(bool holds) {
  if (!holds) base::fail("the decoder gave an impossible answer");
}

// Empty if the child needs more memory.
std::optional<Results> converse(Child& child, const Order& order, const Request& request) {
  child.send(std::as_bytes(std::span(&request, 1)));
  child.send(std::as_bytes(std::span(order.job)));
  child.send(std::as_bytes(std::span(order.file)));
  Results results;
  for (const std::uint64_t most_bytes : order.most_bytes) {
    Reply reply;
    child.receive(std::as_writable_bytes(std::span(&reply, 1)));
    if (reply.outcome == Outcome::kNeedsMemory) return std::nullopt;
    const bool is_result = reply.outcome == Outcome::kResult;
    expect_of_child(reply.bytes <= (is_result ? most_bytes : kMostMessageBytes));
    std::string& bytes = results.emplace_back(reply.bytes, '\0');
    child.receive(std::as_writable_bytes(std::span(bytes)));
    if (is_result) continue;
    std::ranges::replace_if(bytes, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
    if (reply.outcome == Outcome::kBadFile) throw BadFile(bytes);
    base::fail("the decoder failed: {}", bytes);
  }
  return results;
}

// The few files that need much memory, such as large progressive JPEGs, ask for it at their start,
// so the first attempt costs little.
Results run_order(const Order& order, const DecoderOptions& options, Shares& shares) {
  if (order.file.empty()) base::fail<BadFile>("the {} is an empty file", order.subject);
  if (order.file.size() > kMostFileBytes) {
    base::fail<BadFile>("the {} has {} bytes, and the limit is {}", order.subject,
                        order.file.size(), base::format_bytes(kMostFileBytes));
  }
  const std::uint64_t cpu_seconds = base::divide_up(options.deadline.count(), 2);
  for (const unsigned count : {1U, options.shares}) {
    const Shares::Held held(shares, count);
    Child child(options.deadline);
    const Request request{.parent = static_cast<std::uint64_t>(::getpid()),
                          .memory_bytes = options.memory_bytes * count / options.shares,
                          .cpu_seconds = cpu_seconds,
                          .job_bytes = order.job.size(),
                          .file_bytes = order.file.size()};
    try {
      if (std::optional<Results> results = converse(child, order, request))
        return std::move(*results);
    } catch (const OutOfTime&) {
      base::fail<BadFile>("the {} takes more than {} s to decode", order.subject, cpu_seconds);
    }
    if (count == options.shares) break;
  }
  base::fail<BadFile>("the {} needs more than {} to decode; send a smaller one", order.subject,
                      base::format_bytes(options.memory_bytes));
}

}  // namespace

Decoder::Decoder(DecoderOptions options)
    : options_(options), shares_(std::make_unique<Shares>(options.shares)) {
  assert(options.shares > 0 && options.deadline.count() > 0);
}

Decoder::~Decoder() = default;

Size Decoder::check_image(std::string_view file) const {
  Size size;
  const Results results =
      run_order({"image", file, write_job({Task::kCheckImage}), {sizeof size}}, options_, *shares_);
  results.front().copy(reinterpret_cast<char*>(&size), sizeof size);
  expect_of_child(results.front().size() == sizeof size && is_within_limits(size));
  return size;
}

std::vector<std::string> Decoder::make_views(std::string_view file,
                                             std::span<const larder::media::View> views) const {
  Order order{"image", file, write_job({Task::kMakeViews, {views.begin(), views.end()}})};
  for (const larder::media::View& view : views) {
    for (const larder::media::Resize& resize : view.resizes) {
      if (resize.size.width == 0 || resize.size.height == 0)
        base::fail("cannot resize an image to {} by {}", resize.size.width, resize.size.height);
    }
    order.most_bytes.push_back(kRgb * view.size.width * view.size.height);
  }
  Results results = run_order(order, options_, *shares_);
  expect_of_child(std::ranges::equal(results, order.most_bytes, {}, std::ranges::size));
  return results;
}

std::string Decoder::hear(std::string_view file, const larder::media::Hearing& hearing) const {
  if (hearing.sample_rate < 2 || hearing.hop == 0 || hearing.fft < std::max(hearing.window, 2U) ||
      hearing.bands == 0 || hearing.levels == 0 || hearing.levels > 256) {
    base::fail("cannot make {} mel bands of {} levels at {} Hz, with hop {}, window {} and FFT {}",
               hearing.bands, hearing.levels, hearing.sample_rate, hearing.hop, hearing.window,
               hearing.fft);
  }
  // With a second to spare, for the rounding of each stream's length.
  const std::uint64_t most_frames =
      base::divide_up(std::uint64_t{kMostSoundSeconds + 1} * hearing.sample_rate, hearing.hop);
  const Order order{
      "sound", file, write_job({Task::kHear, {}, hearing}), {most_frames * hearing.bands}};
  std::string levels = std::move(run_order(order, options_, *shares_).front());
  expect_of_child(
      !levels.empty() && levels.size() % hearing.bands == 0 &&
      std::ranges::all_of(levels, [&](unsigned char level) { return level < hearing.levels; }));
  return levels;
}

}  // namespace larder::gateway::media
