#include "kernels/cuda/packed.h"

#include <string>

namespace larder::kernels::cuda {
namespace {

constexpr std::size_t kMaxColumns = 1 << 20;

bool is_quantized(WeightType type) { return info(type).block_columns > 1; }

void require(bool holds, const char* wanted) {
  if (!holds) throw Error(std::string("a launch needs ") + wanted);
}

void require(bool holds, const Packed& matrix, const char* wanted) {
  if (holds) return;
  throw Error(std::string(info(matrix.type).name) + " weights of " + std::to_string(matrix.rows) +
              " by " + std::to_string(matrix.columns) + ", in groups of " +
              std::to_string(matrix.group_columns) + ", need " + wanted);
}

void validate(const Packed& matrix) {
  require(static_cast<std::size_t>(matrix.type) < kTypeCount, "a known weight type");
  const std::size_t block = info(matrix.type).block_columns;
  require(matrix.rows > 0 && matrix.columns > 0 && matrix.columns <= kMaxColumns, matrix,
          "a row, and 1 to 1,048,576 columns");
  require(matrix.columns % block == 0, matrix, "rows of whole blocks");
  if (matrix.type == WeightType::kF8) {
    require(matrix.group_columns > 0 && matrix.group_columns % kFloatStepColumns == 0, matrix,
            "a group size that is a multiple of 32");
  } else {
    require(matrix.group_columns == (block > 1 ? block : 0), matrix, "their type's group size");
  }
  require((matrix.numbers_at | matrix.scales_at) % kAlignment == 0 && matrix.bias_at % 4 == 0,
          matrix, "aligned offsets");
}

bool has_layout(const Matrix& matrix) {
  switch (matrix.layout) {
    case Layout::kRows: return true;
    case Layout::kPanels: return suits_panels(matrix.type, matrix.rows);
    case Layout::kColumns:
      return !is_quantized(matrix.type) && matrix.type != WeightType::kF8 &&
             matrix.column_numbers == matrix.rows;
    case Layout::kSplit: return matrix.type == WeightType::kMXFP4;
    case Layout::kSplitSigned:
    case Layout::kSplitWide: break;
  }
  return false;
}

bool has_scales_apart(const Matrix& matrix) {
  return matrix.type == WeightType::kF8 || matrix.layout == Layout::kSplit;
}

bool has_grid(const Matrix& matrix) {
  const ScaleGrid& grid = matrix.grid;
  if (matrix.layout == Layout::kSplit)
    return grid.type == ScaleType::kE8M0 && grid.block_rows == 1 &&
           grid.block_columns == info(matrix.type).block_columns;
  return grid.block_rows > 0 && grid.block_columns > 0 && grid.type != ScaleType::kE4M3;
}

}  // namespace

Packed pack(const Matrix& matrix, std::size_t row_step, std::uint64_t& end) {
  Packed packed{.type = matrix.type,
                .rows = static_cast<std::uint32_t>(matrix.rows / row_step),
                .columns = static_cast<std::uint32_t>(matrix.columns),
                .numbers_at = end};
  if (is_quantized(matrix.type)) packed.group_columns = info(matrix.type).block_columns;
  if (matrix.type == WeightType::kF8) packed.group_columns = matrix.grid.block_columns;
  validate(packed);
  end += aligned(aligned(packed.rows, is_quantized(matrix.type) ? kPanelRows : 1) *
                 row_bytes(matrix.type, aligned(matrix.columns, kFloatStepColumns)));
  if (matrix.type == WeightType::kF8) {
    packed.scales_at = end;
    const std::size_t groups = aligned(packed.columns, packed.group_columns) / packed.group_columns;
    end += aligned(packed.rows * groups * sizeof(float));
  }
  return packed;
}

bool is_packed(const Matrix& matrix) {
  if (is_quantized(matrix.type)) return matrix.layout == Layout::kPanels;
  return matrix.layout == Layout::kRows && !has_scales_apart(matrix) &&
         matrix.columns % kFloatStepColumns == 0;
}

std::size_t number_bytes(const Matrix& matrix) {
  return matrix.rows * row_bytes(matrix.type, matrix.layout, matrix.columns);
}

std::size_t scale_bytes(const Matrix& matrix) {
  if (!has_scales_apart(matrix)) return 0;
  require(has_grid(matrix), "the group size and type of its weights' scales");
  const ScaleGrid& grid = matrix.grid;
  return aligned(grid.first_row + matrix.rows, grid.block_rows) / grid.block_rows *
         scale_row_bytes(grid, matrix.columns);
}

std::size_t prepared_bytes(ActivationType type, std::size_t columns) {
  if (type == ActivationType::kInt8Per32) return columns / 32 * sizeof(InputBlock<32>);
  if (type == ActivationType::kInt8Per256) return columns / 256 * sizeof(InputBlock<256>);
  return aligned(columns, kFloatStepColumns) * sizeof(float);
}

void validate(const Arrangement& arrangement) {
  const auto& [from, first_row, row_step, to, bundle] = arrangement;
  validate(to);
  require(from.data != nullptr && bundle != nullptr, "its weights, and a place for them");
  require(from.type == to.type && from.columns == to.columns, to, "a source of the same kind");
  require(row_step > 0 && first_row + (to.rows - std::size_t{1}) * row_step < from.rows, to,
          "a source with all their rows");
  require(has_layout(from), to, "a layout that their type has");
  if (!has_scales_apart(from)) return;
  require(from.scales != nullptr && has_grid(from) && from.grid.block_columns == to.group_columns,
          to, "scales with that group size");
}

void validate(const Preparation& preparation) {
  const auto& [type, values, tokens, columns, prepared] = preparation;
  require(static_cast<std::size_t>(type) < kActivationTypeCount, "a known activation type");
  require(values != nullptr && prepared != nullptr, "its activations, and a place for them");
  require(tokens > 0 && columns > 0 && columns <= kMaxColumns,
          "a token, and 1 to 1,048,576 columns");
  require((type != ActivationType::kInt8Per32 || columns % 32 == 0) &&
              (type != ActivationType::kInt8Per256 || columns % 256 == 0),
          "activations in whole groups");
}

void validate(const Products& products) {
  require(products.matrix_count == 1 || (products.matrix_count == 2 && products.gates),
          "one matrix, or an up and a gate matrix");
  const Packed& first = products.matrices[0];
  for (std::size_t i = 0; i < products.matrix_count; ++i) {
    const Packed& matrix = products.matrices[i];
    validate(matrix);
    require(
        matrix.type == first.type && matrix.rows == first.rows && matrix.columns == first.columns,
        matrix, "a partner of the same type and shape");
  }
  require(products.input_type == info(first.type).activations &&
              products.input_stride == prepared_bytes(products.input_type, first.columns),
          first, "inputs that were prepared for them");
  require(products.gating.kind <= Gating::kSwigluOai, "a known gating");
  require(products.job_count > 0 && products.job_count <= kMaxJobs && products.most_tokens > 0 &&
              products.most_tokens <= kMaxJobTokens,
          "1 to 65,535 jobs, of 1 to 65,535 tokens");
  require(products.jobs != nullptr && products.inputs != nullptr && products.output != nullptr,
          "its jobs, inputs and output");
}

}  // namespace larder::kernels::cuda
