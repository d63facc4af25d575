#include "shared/checkpoint/catalog.h"

#include <algorithm>

#include "shared/base/hash.h"
#include "shared/base/units.h"
#include "shared/checkpoint/keys.h"

namespace larder::checkpoint {
namespace {

// Makes the offsets absolute, and leaves the tensors in the file's order.
void place_tensors(const InputFile& input, ShardHeader& header) {
  std::ranges::stable_sort(header.tensors, {},
                           [](const auto& entry) { return entry.second.range.offset; });
  std::uint64_t taken = 0;
  for (auto& [name, tensor] : header.tensors) {
    FileRange& range = tensor.range;
    std::uint64_t end = 0;
    if (__builtin_add_overflow(range.offset, header.data_offset, &range.offset) ||
        __builtin_add_overflow(range.offset, range.bytes, &end)) {
      input.fail("the offset of tensor {} overflows", printable(name));
    }
    if (end > input.bytes()) {
      input.fail("cut off or damaged: tensor {} runs past the end of the file, to byte {} of {}",
                 printable(name), end, input.bytes());
    }
    if (range.bytes == 0) continue;
    if (range.offset < taken) input.fail("tensor {} overlaps the one before it", printable(name));
    taken = end;
  }
}

// Samples are spread over tensors and not over bytes: a fine-tune may change attention alone,
// which is a sliver of the file.
std::uint64_t fingerprint(const InputFile& input, const ShardHeader& header,
                          std::size_t shard_count) {
  constexpr std::uint64_t kSampleBytes = 4 * base::kKiB;
  constexpr std::size_t kSamplesInAll = 256, kLeastSamples = 8;
  base::Hash hash;
  for (std::uint64_t offset = 0; offset < header.bytes; offset += base::kMiB) {
    hash.add(input.read(offset, std::min(base::kMiB, header.bytes - offset)));
  }
  const std::size_t count = header.tensors.size();
  const std::size_t samples = std::min(count, std::max(kLeastSamples, kSamplesInAll / shard_count));
  for (std::size_t i = 0; i < samples; ++i) {
    const FileRange& range = header.tensors[i * count / samples].second.range;
    const std::uint64_t bytes = std::min(kSampleBytes, range.bytes);
    hash.add(input.read(range.offset + (range.bytes - bytes) / 2, bytes));
  }
  return hash.value();
}

}  // namespace

Tensor make_tensor(const InputFile& input, std::string_view name, std::string type_name,
                   std::vector<std::uint64_t> shape) {
  Tensor tensor{kernels::find_type(type_name), std::move(type_name), std::move(shape), {}};
  if (!tensor.type) return tensor;

  const kernels::WeightTypeInfo& type = kernels::info(*tensor.type);
  const std::uint64_t columns = tensor.shape.empty() ? 1 : tensor.shape.back();
  if (columns % type.block_columns != 0) {
    input.fail("tensor {} has rows of {}, which do not divide into {}'s groups of {}",
               printable(name), columns, type.name, type.block_columns);
  }
  std::uint64_t elements = 1;
  bool overflows = false;
  for (const std::uint64_t extent : tensor.shape) {
    overflows |= __builtin_mul_overflow(elements, extent, &elements);
  }
  overflows |=
      __builtin_mul_overflow(elements / type.block_columns, type.block_bytes, &tensor.range.bytes);
  if (overflows) input.fail("the size of tensor {} overflows", printable(name));
  return tensor;
}

void add_shard(Checkpoint& checkpoint, const InputFile& input, ShardHeader header,
               std::size_t shard_count) {
  if (checkpoint.tensors.size() + header.tensors.size() > kMaxTensors) {
    input.fail("the checkpoint has more than the limit of {} tensors", kMaxTensors);
  }
  place_tensors(input, header);
  if (!checkpoint.sources.fetch) {  // each sample would be a request
    checkpoint.fingerprint = base::Hash()
                                 .add(checkpoint.fingerprint)
                                 .add(fingerprint(input, header, shard_count))
                                 .value();
  }
  if (checkpoint.files.empty()) checkpoint.header_bytes = header.bytes;
  checkpoint.files.push_back(input.file());
  for (auto& [name, tensor] : header.tensors) {
    tensor.range.file = static_cast<std::uint32_t>(checkpoint.files.size() - 1);
    const auto [entry, added] = checkpoint.tensors.try_emplace(std::move(name), std::move(tensor));
    if (!added) {
      input.fail("tensor {} occurs twice: it is also in {}", printable(entry->first),
                 checkpoint.files[entry->second.range.file].path.filename().string());
    }
  }
}

}  // namespace larder::checkpoint
