// Random text from the system's entropy. It keeps no state, and no seed repeats it.
#pragma once

#include <string>

namespace larder::base {

// Of ASCII letters and digits, for an id.
std::string random_word(std::size_t length);

}  // namespace larder::base
