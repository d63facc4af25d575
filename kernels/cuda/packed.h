// Weights as a GPU keeps them, and the descriptions of its launches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "kernels/activations.h"
#include "kernels/kernels.h"

namespace larder::kernels::cuda {

// Of a device, or of what it was asked to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr std::size_t kAlignment = 256;

constexpr std::size_t aligned(std::size_t bytes, std::size_t unit = kAlignment) {
  return (bytes + unit - 1) / unit * unit;
}

// The first so many weight types have kernels.
inline constexpr std::size_t kTypeCount = static_cast<std::size_t>(WeightType::kF8) + 1;

// One matrix within a bundle, whatever layout it came in. Quantized rows are in panels, the last
// one filled up. Float rows are padded with zeros to a multiple of 32 columns.
struct Packed {
  bool operator==(const Packed&) const = default;

  WeightType type = WeightType::kF32;
  std::uint32_t rows = 0;
  std::uint32_t columns = 0;
  std::uint32_t group_columns = 0;  // under one scale; zero for a type that has none
  std::uint32_t bias_step = 0;      // in floats, from a row's to the next; zero for no bias
  // From the start of the bundle.
  std::uint64_t numbers_at = 0;
  std::uint64_t scales_at = 0;  // F8's: a float for each row and group
  std::uint64_t bias_at = 0;
};

// For every `row_step`th row of the matrix, with no bias. It is put at `end`, which moves on.
Packed pack(const Matrix& matrix, std::size_t row_step, std::uint64_t& end);

// Whether its bytes are already those of pack(matrix, 1).
bool is_packed(const Matrix& matrix);

// Of its numbers, and of any scales that lie apart.
std::size_t number_bytes(const Matrix& matrix);
std::size_t scale_bytes(const Matrix& matrix);

// Aligned for the widest loads.
template <std::size_t kColumns>
struct alignas(16) InputBlock : Int8Block<kColumns> {};

// Of one token. Floats are arranged as on the CPU.
std::size_t prepared_bytes(ActivationType type, std::size_t columns);

// Row r of `to` is row first_row + r * row_step of `from`.
struct Arrangement {
  Matrix from;
  std::uint32_t first_row = 0;
  std::uint32_t row_step = 1;
  Packed to;
  std::byte* bundle = nullptr;
};

struct Preparation {
  ActivationType type = ActivationType::kF32;
  const float* values = nullptr;
  std::uint32_t tokens = 0;
  std::uint32_t columns = 0;
  std::byte* prepared = nullptr;
};

// One bundle's part in a launch.
struct alignas(16) Job {
  const std::byte* bundle = nullptr;
  std::uint32_t first = 0;  // of its tokens, among all jobs'
  std::uint32_t tokens = 0;
};

// The same matrices of any number of bundles, each on its own tokens:
//   output[token][row] = matrix[row] . inputs[input_rows[token]] + bias[row]
struct Products {
  Packed matrices[2];  // of one type and shape, in turn
  std::uint32_t matrix_count = 1;
  bool gates = false;  // the last matrix gates what `output` holds by then
  Gating gating = Gating::kSilu;
  const Job* jobs = nullptr;
  std::uint32_t job_count = 0;
  std::uint32_t most_tokens = 0;  // in any job
  const std::byte* inputs = nullptr;
  ActivationType input_type = ActivationType::kF32;
  std::size_t input_stride = 0;
  const std::uint32_t* input_rows = nullptr;  // null: each token has its own
  float* output = nullptr;
};

inline constexpr std::uint32_t kMaxJobs = 65535;
inline constexpr std::uint32_t kMaxJobTokens = 65535;

// Each throws an Error that names the type, shape or group size that is wrong.
void validate(const Arrangement& arrangement);
void validate(const Preparation& preparation);
void validate(const Products& products);

}  // namespace larder::kernels::cuda
