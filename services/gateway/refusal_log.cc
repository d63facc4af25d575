#include "services/gateway/refusal_log.h"

#include "shared/base/log.h"
#include "shared/base/log_text.h"

namespace larder::gateway {
namespace {

using base::loggable;

constexpr std::size_t kMostMethodBytes = 16;

std::string describe(const http::Request& request, const generation::RequestError& error) {
  const std::string subject = request.method.empty() ? "an unread request"
                                                     : loggable(request.method, kMostMethodBytes) +
                                                           " " + loggable(request.path);
  std::string line = fmt::format("{}: {} refused with {}", request.id, subject, error.status);
  if (!error.code.empty()) line += ", code " + error.code;
  if (!error.field.empty()) line += ", param " + loggable(error.field);
  return line;
}

}  // namespace

void RefusalLog::add(const http::Request& request, const generation::RequestError& error) {
  if (refusals_++ == 0) period_.set(kPeriod, [this] { end_period(); });
  if (refusals_ <= kMostLines) base::log_info("{}", describe(request, error));
}

void RefusalLog::end_period() {
  if (refusals_ > kMostLines)
    base::log_info("{} more requests were refused in {} s", refusals_ - kMostLines,
                   kPeriod.count());
  refusals_ = 0;
}

}  // namespace larder::gateway
