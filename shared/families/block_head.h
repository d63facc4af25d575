// DeepSeek V4.1's draft layers, which its authors call DSpark.
#pragma once

#include "shared/families/decoder.h"

namespace larder::families {

// Call it after the model's own layers have been added.
BlockHead add_block_head(Decoder& decoder);

}  // namespace larder::families
