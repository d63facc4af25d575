// Tells each request's gateway how far its prompt has come, and how long it has left. Only
// compute's main thread uses it.
#pragma once

#include <chrono>
#include <functional>

#include "services/compute/encoder.h"
#include "services/compute/forward_pass.h"
#include "services/compute/prefill_pace.h"
#include "services/compute/scheduler.h"

namespace larder::compute {

class Reporter {
 public:
  using Send = std::function<void(Request&, const wire::Message&)>;

  // All four must outlive it.
  Reporter(Scheduler& scheduler, ForwardPass& forward, const Encoder& encoder,
           const PrefillPace& pace, Send send)
      : scheduler_(scheduler),
        forward_(forward),
        encoder_(encoder),
        pace_(pace),
        send_(std::move(send)) {}

  // Between steps: each request's stage if it has changed, and the towers' work on its spans.
  void report_stages();
  void report_encoding();

  // Within a turn of prefill. Call it as often as you like: it sends ten reports a second.
  void report_prefill();

  // `are_kept` says that a successor would go on with the rows under way.
  void report_progress(Request& request, double rows_under_way, bool are_kept = false);

 private:
  using Clock = std::chrono::steady_clock;

  void report_time_left();
  void report_batch(const Batch& batch, double share_done, bool are_kept = false);

  Scheduler& scheduler_;
  ForwardPass& forward_;
  const Encoder& encoder_;
  const PrefillPace& pace_;
  Send send_;
  Clock::time_point next_prefill_report_, next_encoding_report_;
};

}  // namespace larder::compute
