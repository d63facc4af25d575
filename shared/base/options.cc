#include "shared/base/options.h"

#include <fmt/format.h>

namespace larder::base {

std::string print_share(const Share& share) {
  return share.first == share.last ? fmt::format("{}/{}", share.first, share.parts)
                                   : fmt::format("{}-{}/{}", share.first, share.last, share.parts);
}

}  // namespace larder::base
