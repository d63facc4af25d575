#include "services/compute/reporter.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace larder::compute {
namespace {

constexpr std::chrono::milliseconds kReportEvery{100};

wire::Outlook outlook_of(const Request& request, std::optional<float> seconds_left = {}) {
  return {request.generate.id, request.stage,
          static_cast<std::uint32_t>(request.sequence.committed), seconds_left};
}

}  // namespace

void Reporter::report_stages() {
  using enum wire::Stage;
  for (Request& request : scheduler_.requests()) {
    if (request.pooled) continue;  // one of many inputs, which their gateway counts itself
    const bool runs = request.sequence.is_open();
    const wire::Stage stage = !runs ? kWaiting : request.is_prompt() ? kPrefill : kDecode;
    if (std::exchange(request.stage, stage) != stage) send_(request, outlook_of(request));
  }
}

// Only a message shows that a gateway has gone, and with it the input that it was asked for.
void Reporter::report_encoding() {
  if (Clock::now() < next_encoding_report_) return;
  for (Request* request : scheduler_.running()) {
    if (!request->spans.are_coming || scheduler_.is_under_way(*request)) continue;
    report_progress(*request, 0);
    send_(*request, outlook_of(*request, encoder_.seconds_left(*request)));
    next_encoding_report_ = Clock::now() + kReportEvery;
  }
}

void Reporter::report_prefill() {
  if (Clock::now() < next_prefill_report_) return;
  next_prefill_report_ = Clock::now() + kReportEvery;
  if (const Batch& chunk = scheduler_.chunk(); !chunk.empty()) {
    report_time_left();
    const bool is_stretch = scheduler_.is_in_stretch();
    report_batch(chunk, is_stretch ? pace_.share_done() : forward_.prefill().share_done(),
                 is_stretch);
  }
  if (const Batch& express = scheduler_.express(); !express.empty())
    report_batch(express, forward_.express().share_done());
}

void Reporter::report_progress(Request& request, double rows_under_way, bool are_kept) {
  if (request.is_whole) return;  // its result follows in the same step
  const std::uint32_t total = request.generate.prompt_length;
  const std::uint32_t committed = request.sequence.committed, reached = committed + rows_under_way;
  send_(request, wire::Progress{request.generate.id, std::min(reached, total), total,
                                are_kept ? reached : committed});
  request.announced = true;
}

// Answers that are being decoded take half the time. Nobody knows when they will end.
void Reporter::report_time_left() {
  const Batch& chunk = scheduler_.chunk();
  if (chunk.slices.front().request->pooled) return;
  const double slowdown = scheduler_.decoders().empty() ? 1 : 2;
  for (const auto& [request, seconds] : pace_.estimate(scheduler_.running(), chunk)) {
    if (request->spans.are_coming && !scheduler_.is_under_way(*request)) continue;
    send_(*request, outlook_of(*request, static_cast<float>(slowdown * seconds)));
  }
}

void Reporter::report_batch(const Batch& batch, double share_done, bool are_kept) {
  for (const Slice& slice : batch.slices)
    report_progress(*slice.request, share_done * slice.rows, are_kept);
}

}  // namespace larder::compute
