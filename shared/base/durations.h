// Times and rates, as people read them.
#pragma once

#include <string>

namespace larder::base {

// Rounded up: "48 s", "3 min 5 s" or "2 h 10 min".
std::string format_duration(double seconds);

// "95.2 tok/s", or "0.41 tok/s".
std::string format_token_rate(double tokens_per_second);

}  // namespace larder::base
