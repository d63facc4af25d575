// What the gateway may take for images and sounds, beyond what it takes for text. Its limits and
// the budget both come from here.
#pragma once

#include <algorithm>

#include "shared/base/host.h"
#include "shared/base/options.h"

namespace larder::media {

struct Intake {
  // All of it is at most an eighth of `memory`, or without that setting, of the RAM.
  Intake(const std::optional<base::Size>& memory, const base::Host& host) {
    const std::uint64_t share = (memory ? memory->of(host.ram_bytes) : host.ram_bytes) / 8;
    const std::uint64_t whole = bytes();
    for (std::uint64_t* part : {&body_bytes, &pool_bytes, &decoder_bytes})
      *part = *part / base::kMiB * std::min(share, whole) / whole * base::kMiB;
  }

  // A body takes three times its size more while it is parsed.
  std::uint64_t bytes() const { return 3 * body_bytes + pool_bytes + decoder_bytes; }

  std::uint64_t body_bytes = 88 * base::kMiB;
  std::uint64_t pool_bytes = 176 * base::kMiB;     // for all requests together
  std::uint64_t decoder_bytes = 584 * base::kMiB;  // with the inputs that they have made
};

}  // namespace larder::media
