#include "shared/checkpoint/gguf_types.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <span>
#include <stdexcept>
#include <unordered_set>
#include <vector>

#include "shared/base/units.h"
#include "shared/checkpoint/catalog.h"

namespace larder::checkpoint {
namespace {

using kernels::WeightType;

struct TensorType {
  std::uint32_t id;
  std::string_view name;
};

constexpr TensorType kMainline[] = {
    {0, "F32"},     {1, "F16"},    {2, "Q4_0"},     {3, "Q4_1"},    {6, "Q5_0"},     {7, "Q5_1"},
    {8, "Q8_0"},    {9, "Q8_1"},   {10, "Q2_K"},    {11, "Q3_K"},   {12, "Q4_K"},    {13, "Q5_K"},
    {14, "Q6_K"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"},
    {20, "IQ4_NL"}, {21, "IQ3_S"}, {22, "IQ2_S"},   {23, "IQ4_XS"}, {29, "IQ1_M"},   {30, "BF16"},
    {34, "TQ1_0"},  {35, "TQ2_0"}, {39, "MXFP4"},   {40, "NVFP4"},  {41, "Q1_0"},    {42, "Q2_0"}};
// Safetensors has these names too.
constexpr TensorType kPlain[] = {{24, "I8"},  {25, "I16"}, {26, "I32"},
                                 {27, "I64"}, {28, "F64"}, {43, "F8_E4M3"}};
constexpr TensorType kWithdrawn[] = {{4, "Q4_2"},       {5, "Q4_3"},      {31, "Q4_0_4_4"},
                                     {32, "Q4_0_4_8"},  {33, "Q4_0_8_8"}, {37, "IQ4_NL_4_8"},
                                     {38, "IQ4_NL_8_8"}};
constexpr TensorType kBitnet[] = {{36, "I2_S"}};
// MXFP8 has since moved to 43.
constexpr TensorType kUnsloth[] = {
    {64, "IQ1_XS"}, {65, "IQ1_XXS"}, {66, "IQ1_XXXS"}, {67, "MXFP8"}};
constexpr TensorType kPrism[] = {{142, "PQ2_0"}, {143, "PTQ1_0"}};
constexpr TensorType kIk[] = {
    {97, "Q8_0_X4"},    {98, "Q8_1_X4"},     {99, "Q8_2_X4"},    {133, "Q6_0"},
    {134, "IQ1_BN"},    {135, "IQ2_BN"},     {136, "Q8_K64"},    {137, "IQ2_K"},
    {138, "IQ3_K"},     {139, "IQ4_K"},      {140, "IQ5_K"},     {141, "IQ6_K"},
    {144, "IQ4_KS"},    {145, "IQ2_KS"},     {146, "IQ4_KSS"},   {147, "Q8_K16"},
    {148, "Q8_K32"},    {149, "Q8_KR8"},     {150, "Q8_K128"},   {151, "Q8_KV"},
    {152, "IQ5_KS"},    {153, "IQ2_KT"},     {154, "IQ3_KT"},    {155, "IQ4_KT"},
    {156, "IQ3_KS"},    {157, "IQ2_KL"},     {158, "IQ1_KT"},    {202, "Q4_0_R8"},
    {206, "Q5_0_R4"},   {208, "Q8_0_R8"},    {210, "Q2_K_R4"},   {211, "Q3_K_R4"},
    {212, "Q4_K_R4"},   {213, "Q5_K_R4"},    {214, "Q6_K_R4"},   {216, "IQ2_XXS_R4"},
    {217, "IQ2_XS_R4"}, {218, "IQ3_XXS_R4"}, {219, "IQ1_S_R4"},  {220, "IQ4_NL_R4"},
    {221, "IQ3_S_R4"},  {222, "IQ2_S_R4"},   {223, "IQ4_XS_R8"}, {229, "IQ1_M_R4"},
    {230, "BF16_R16"},  {233, "Q6_0_R4"},    {335, "IQ2_BN_R4"}, {337, "IQ2_K_R4"},
    {338, "IQ3_K_R4"},  {339, "IQ4_K_R4"},   {340, "IQ5_K_R4"},  {344, "IQ4_KS_R4"},
    {352, "IQ5_KS_R4"}, {353, "MXFP4_R8"},   {397, "Q8_K_R16"},  {398, "Q8_KV_R8"},
    {399, "Q8_K_R8"}};

struct Origin {
  std::span<const TensorType> types;
  std::string_view note;
};

constexpr Origin kOrigins[] = {{kMainline, "llama.cpp's"},
                               {kPlain, ""},
                               {kWithdrawn, "withdrawn from llama.cpp"},
                               {kBitnet, "bitnet.cpp's own"},
                               {kUnsloth, "from unsloth's fork of llama.cpp"},
                               {kPrism, "from PrismML's fork of llama.cpp"},
                               {kIk, "ik_llama.cpp's own"}};

// The bytes from a tensor's start to the next one's, or to the end of the file.
struct Room {
  bool is_filled_by(std::uint64_t size) const { return size <= bytes && bytes - size < alignment; }

  std::uint64_t bytes;
  std::uint32_t alignment;
  bool is_last;
};

// Another MXFP8 of the same size and number has 256 columns and then their 8 scales. Read as this
// one, its columns pass for scales, and every negative one for a scale that no model has.
bool has_scales_first(const InputFile& input, std::uint64_t offset, std::uint64_t bytes) {
  constexpr std::uint64_t kBlocks = 64;
  constexpr std::uint8_t kLargestScale = 127 + 32;
  const std::size_t block_bytes = kernels::info(WeightType::kMXFP8).block_bytes;
  const std::string start = input.read(offset, std::min(bytes, kBlocks * block_bytes));
  for (std::size_t at = 0; at < start.size(); at += block_bytes) {
    if (static_cast<std::uint8_t>(start[at]) > kLargestScale) return false;
  }
  return true;
}

// F8_E4M3 has a byte for each element, and a tensor for its scale. MXFP8 has a 32nd more.
bool is_mxfp8(const std::unordered_set<std::string_view>& names, const std::string& name,
              const Tensor& tensor, const Room& room) {
  return room.bytes > tensor.range.bytes && !room.is_filled_by(tensor.range.bytes) &&
         !names.contains(name.substr(0, name.rfind(".weight")) + ".scale");
}

// What a tensor is whose room does not suit the type that its number has here.
std::string other_type_name(const Tensor& tensor, const Room& room) {
  if (tensor.type == WeightType::kQ2_0 && room.is_filled_by(tensor.range.bytes / 36 * 34))
    return "Q2_0 in groups of 128 (from PrismML's fork of llama.cpp)";
  if (room.is_last && room.bytes < tensor.range.bytes) return {};  // the file is cut off
  return fmt::format("{}'s number but not its size (from a fork of llama.cpp)", tensor.type_name);
}

}  // namespace

std::string tensor_type_name(std::uint32_t id) {
  for (const Origin& origin : kOrigins) {
    const auto type = std::ranges::find(origin.types, id, &TensorType::id);
    if (type != origin.types.end()) return std::string(type->name);
  }
  return fmt::format("GGUF type {}", id);
}

std::uint32_t tensor_type_id(std::string_view name) {
  for (const Origin& origin : kOrigins) {
    const auto type = std::ranges::find(origin.types, name, &TensorType::name);
    if (type != origin.types.end()) return type->id;
  }
  throw std::invalid_argument(fmt::format("GGUF has no type {}", name));
}

std::string with_origin(std::string_view type_name) {
  for (const auto& [types, note] : kOrigins) {
    if (!note.empty() && std::ranges::find(types, type_name, &TensorType::name) != types.end())
      return fmt::format("{} ({})", type_name, note);
  }
  return std::string(type_name);
}

void settle_shared_type_ids(const InputFile& input, ShardHeader& header, std::uint32_t alignment) {
  const std::uint64_t data_bytes = input.bytes() - std::min(input.bytes(), header.data_offset);
  std::vector<std::uint64_t> starts;
  std::unordered_set<std::string_view> names;
  for (const auto& [name, tensor] : header.tensors) {
    starts.push_back(tensor.range.offset);
    names.insert(name);
  }
  std::ranges::sort(starts);

  std::optional<bool> scales_come_first;  // one sample settles it for the file
  for (auto& entry : header.tensors) {
    const std::string& name = entry.first;
    Tensor& tensor = entry.second;
    const std::uint64_t offset = tensor.range.offset;
    const auto next = std::ranges::upper_bound(starts, offset);
    const bool is_last = next == starts.end() || *next > data_bytes;
    if (offset >= data_bytes) continue;
    const Room room{(is_last ? data_bytes : *next) - offset, alignment, is_last};
    const auto retype = [&](std::string type_name) {
      tensor = make_tensor(input, name, std::move(type_name), tensor.shape);
      tensor.range.offset = offset;
    };
    if (tensor.type == WeightType::kF8 && is_mxfp8(names, name, tensor, room)) retype("MXFP8");
    if (tensor.type != WeightType::kQ2_0 && tensor.type != WeightType::kMXFP8) continue;
    if (!room.is_filled_by(tensor.range.bytes)) {
      if (std::string other = other_type_name(tensor, room); !other.empty())
        retype(std::move(other));
    } else if (tensor.type == WeightType::kMXFP8) {
      if (!scales_come_first)
        scales_come_first =
            has_scales_first(input, header.data_offset + offset, tensor.range.bytes);
      if (!*scales_come_first) retype("MXFP8 in blocks of 256 (from a fork of llama.cpp)");
    }
  }
}

}  // namespace larder::checkpoint
