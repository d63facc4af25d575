#include "shared/base/version.h"

namespace larder::base {

// Only this file includes the generated text, so that a new commit recompiles nothing else.
std::string_view version() {
  return
#include <version.inc>
      ;
}

}  // namespace larder::base
