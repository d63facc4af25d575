// What a name means when something is to be deleted. Unlike a name to serve, it is never completed.
#pragma once

#include <string>

namespace larder::cli {

struct NamedHolding {
  std::string repo;
  std::string name;  // a Holding's
};

// `typed` is a holding's name in any letter case, its file's name as the tag, the URL of either, or
// a repository's name if that means its only model. Throws with advice for anything else.
NamedHolding find_named_holding(const std::string& typed);

}  // namespace larder::cli
