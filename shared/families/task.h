// What a model is for.
#pragma once

#include <cstdint>

namespace larder::families {

enum class Task : std::uint8_t { kGeneration, kEmbedding, kReranking };

}  // namespace larder::families
