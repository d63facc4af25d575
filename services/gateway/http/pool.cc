#include "services/gateway/http/pool.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "shared/base/units.h"

namespace larder::gateway::http {

void Charge::hold(std::size_t bytes, std::size_t text_bytes) {
  pool_.held_bytes += bytes - std::exchange(bytes_, bytes);
  pool_.text_bytes += text_bytes - std::exchange(text_bytes_, text_bytes);
}

std::optional<Shortage> Charge::set(std::size_t bytes, Stage stage, bool is_text) {
  const auto usable = [stage](std::size_t all) {
    return all - (stage == Stage::kStarting ? all / 8 : 0);
  };
  const std::size_t text_limit = usable(pool_.limit_bytes - pool_.media_bytes);
  const bool text_fits = !is_text || pool_.text_bytes - text_bytes_ + bytes <= text_limit;
  const std::size_t limit = text_fits ? usable(pool_.limit_bytes) : text_limit;
  if (bytes <= bytes_ || (text_fits && pool_.held_bytes - bytes_ + bytes <= limit)) {
    hold(bytes, is_text ? bytes : 0);
    return std::nullopt;
  }
  if (bytes > limit) {
    return Shortage{400, fmt::format("this request needs more than the {} of memory that requests "
                                     "may hold; ask for fewer tokens or logprobs, or stream the "
                                     "answer and read it as it comes",
                                     base::format_bytes(limit))};
  }
  return Shortage{429, fmt::format("the requests in flight would hold more than {} of memory",
                                   base::format_bytes(limit))};
}

void Charge::lower_to(std::size_t bytes) {
  if (bytes < bytes_) hold(bytes, std::min(bytes, text_bytes_));
}

}  // namespace larder::gateway::http
