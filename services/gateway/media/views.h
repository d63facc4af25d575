// Decodes an image once, and cuts a tower's views from it.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "shared/media/recipe.h"

namespace larder::gateway::media {

// Calls `take` with each view's [height][width][RGB] in turn. A view with a backdrop must be the
// only one, and a transparent image is then decoded twice.
void cut_views(std::string_view file, std::span<const larder::media::View> views,
               const std::function<void(std::span<const std::uint8_t>)>& take);

}  // namespace larder::gateway::media
