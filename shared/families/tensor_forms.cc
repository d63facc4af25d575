// Where the formats differ in which tensors there are.
#include "shared/families/blocks.h"

namespace larder::families {

bool has_optional(const Decoder& decoder, std::string_view flag, Part part) {
  return decoder.config.is_gguf() ? decoder.has(part) : decoder.config.keys().flag(flag) == true;
}

std::pair<StoredMatrix, StoredMatrix> take_pair(Decoder& decoder, Part first,
                                                std::uint32_t first_rows, Part second,
                                                std::uint32_t second_rows, std::uint32_t columns) {
  if (decoder.has(second) || decoder.weights.outer_extent(decoder.id(first)) == first_rows) {
    return {decoder.take(first, {first_rows, columns}),
            decoder.take(second, {second_rows, columns})};
  }
  const StoredMatrix both = decoder.take(first, {first_rows + second_rows, columns});
  return {both.slice_rows(0, first_rows), both.slice_rows(first_rows, second_rows)};
}

WeightId add_ones(Decoder& decoder, Part product, const Shape& shape) {
  return decoder.add({.id = decoder.id(product),
                      .stored = decoder.take(product, shape),
                      .adjustment = Adjustment::kOnes});
}

}  // namespace larder::families
