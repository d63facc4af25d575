// Which Larder this is.
#pragma once

#include <string_view>

namespace larder::base {

// "0.1.0 (commit 1a2b3c4)". A build of a tree with uncommitted changes has "1a2b3c4-dirty", and one
// whose sources do not name their commit has "0.1.0 (unknown commit)".
std::string_view version();

}  // namespace larder::base
