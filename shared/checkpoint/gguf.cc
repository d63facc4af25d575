#include "shared/checkpoint/gguf.h"

#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "shared/base/units.h"
#include "shared/checkpoint/catalog.h"
#include "shared/checkpoint/file_names.h"
#include "shared/checkpoint/gguf_types.h"
#include "shared/checkpoint/keys.h"

namespace larder::checkpoint {
namespace {

using base::Json;

static_assert(std::endian::native == std::endian::little);

constexpr std::uint64_t kMaxGgufHeaderBytes = 256 * base::kMiB;
constexpr std::uint64_t kMaxKeys = 1 << 16;
constexpr std::uint64_t kMaxArrayElements = 1 << 23;  // in all of a header's arrays
constexpr int kMaxArrayDepth = 8;

// Reads a header from its start, through a small buffer.
class HeaderReader {
 public:
  explicit HeaderReader(const InputFile& input) : input_(input) {}

  std::uint64_t offset() const { return offset_; }

  // Valid until the next call.
  std::string_view take(std::uint64_t bytes) {
    const std::uint64_t start = advance(bytes);
    if (offset_ > buffer_offset_ + buffer_.size()) {
      const std::uint64_t ahead = std::min(64 * base::kKiB, input_.bytes() - start);
      buffer_ = input_.read(start, std::max(bytes, ahead));
      buffer_offset_ = start;
    }
    return std::string_view(buffer_).substr(start - buffer_offset_, bytes);
  }

  template <typename Number>
  Number number() {
    Number value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string text() { return std::string(take(number<std::uint64_t>())); }

  // Without `keep`, strings and arrays are passed over and give null.
  Json value(ValueType type, bool keep, int depth = 0) {
    switch (type) {
      case ValueType::kU8: return number<std::uint8_t>();
      case ValueType::kI8: return number<std::int8_t>();
      case ValueType::kU16: return number<std::uint16_t>();
      case ValueType::kI16: return number<std::int16_t>();
      case ValueType::kU32: return number<std::uint32_t>();
      case ValueType::kI32: return number<std::int32_t>();
      case ValueType::kU64: return number<std::uint64_t>();
      case ValueType::kI64: return number<std::int64_t>();
      case ValueType::kF32: return number<float>();
      case ValueType::kF64: return number<double>();
      case ValueType::kBool: return number<std::uint8_t>() != 0;
      case ValueType::kArray: return array(keep, depth + 1);
      case ValueType::kString:
        if (keep) return text();
        advance(number<std::uint64_t>());
        return nullptr;
    }
    input_.fail("damaged header: unknown value type {} near byte {}",
                static_cast<std::uint32_t>(type), offset_);
  }

 private:
  // Returns the offset that it left.
  std::uint64_t advance(std::uint64_t bytes) {
    if (bytes > input_.bytes() - offset_) {
      input_.fail("cut off or damaged: the header runs past the end of the file, from byte {}",
                  offset_);
    }
    if (offset_ + bytes > kMaxGgufHeaderBytes) {
      input_.fail("the header is over the limit of {}", base::format_bytes(kMaxGgufHeaderBytes));
    }
    return std::exchange(offset_, offset_ + bytes);
  }

  Json array(bool keep, int depth) {
    if (depth > kMaxArrayDepth) input_.fail("arrays are nested more than {} deep", kMaxArrayDepth);
    const auto type = number<ValueType>();
    const auto count = number<std::uint64_t>();
    if (count > kMaxArrayElements - array_elements_) {
      input_.fail("an array of {} takes the header over the limit of {} elements", count,
                  kMaxArrayElements);
    }
    array_elements_ += count;
    Json elements = keep ? Json::array() : Json();
    for (std::uint64_t i = 0; i < count; ++i) {
      Json element = value(type, keep, depth);
      if (keep) elements.push_back(std::move(element));
    }
    return elements;
  }

  const InputFile& input_;
  std::uint64_t offset_ = 0;
  std::uint64_t array_elements_ = 0;
  std::string buffer_;
  std::uint64_t buffer_offset_ = 0;
};

void check_magic_and_version(const InputFile& input, HeaderReader& reader) {
  if (const std::string_view magic = reader.take(4); magic != "GGUF") {
    input.fail("not a GGUF file: it starts with {}", printable(magic));
  }
  const auto version = reader.number<std::uint32_t>();
  if (__builtin_bswap32(version) == 3) input.fail("big-endian GGUF is not supported");
  if (version != 2 && version != 3) {
    input.fail("GGUF version {} is not supported, only 2 and 3", version);
  }
}

bool is_vocabulary(std::string_view key, ValueType type) {
  return key == "tokenizer.huggingface.json" ||
         (type == ValueType::kArray && key.starts_with("tokenizer.ggml."));
}

Json read_metadata(const InputFile& input, HeaderReader& reader, std::uint64_t count,
                   Vocabulary vocabulary) {
  Json metadata = Json::object();
  for (std::uint64_t i = 0; i < count; ++i) {
    const std::string key = reader.text();
    const auto type = reader.number<ValueType>();
    Json value = reader.value(type, vocabulary == Vocabulary::kRead || !is_vocabulary(key, type));
    if (!value.is_null() && !metadata.emplace(key, std::move(value)).second) {
      input.fail("the key {} occurs twice", printable(key));
    }
  }
  return metadata;
}

std::pair<std::string, Tensor> read_tensor(const InputFile& input, HeaderReader& reader,
                                           std::uint32_t alignment) {
  std::string name = reader.text();
  const auto dimensions = reader.number<std::uint32_t>();
  if (dimensions > kMaxDimensions) {
    input.fail("tensor {} has {} dimensions, over the limit of {}", printable(name), dimensions,
               kMaxDimensions);
  }
  std::vector<std::uint64_t> shape(dimensions);
  for (std::size_t i = dimensions; i > 0; --i) shape[i - 1] = reader.number<std::uint64_t>();
  Tensor tensor =
      make_tensor(input, name, tensor_type_name(reader.number<std::uint32_t>()), std::move(shape));
  if (tensor.type_name == "I32" || tensor.type_name == "I64") {  // settings, which a family reads
    tensor.range.bytes = make_tensor(input, name, "F32", tensor.shape).range.bytes;
    if (tensor.type_name == "I64") tensor.range.bytes *= 2;
  }
  tensor.range.offset = reader.number<std::uint64_t>();
  if (tensor.range.offset % alignment != 0) {
    input.fail("the offset of tensor {} is not aligned to {}", printable(name), alignment);
  }
  return {std::move(name), std::move(tensor)};
}

std::pair<Json, ShardHeader> read_gguf_header(const InputFile& input, Vocabulary vocabulary) {
  HeaderReader reader(input);
  check_magic_and_version(input, reader);
  const auto tensor_count = reader.number<std::uint64_t>();
  const auto key_count = reader.number<std::uint64_t>();
  if (tensor_count > kMaxTensors || key_count > kMaxKeys) {
    input.fail("the header claims {} tensors and {} keys, but the limits are {} and {}",
               tensor_count, key_count, kMaxTensors, kMaxKeys);
  }
  Json metadata = read_metadata(input, reader, key_count, vocabulary);
  const Keys keys(metadata, input.file().path);
  const std::uint32_t alignment = keys.count("general.alignment", 1).value_or(32);

  ShardHeader header;
  for (std::uint64_t i = 0; i < tensor_count; ++i) {
    header.tensors.push_back(read_tensor(input, reader, alignment));
  }
  header.bytes = reader.offset();
  header.data_offset = base::round_up(header.bytes, alignment);
  settle_shared_type_ids(input, header, alignment);
  return {std::move(metadata), std::move(header)};
}

// A merged file keeps its split keys, with a count of 0.
void check_place_in_split(const Keys& keys, std::size_t index, std::size_t count) {
  if (std::max(1U, keys.count("split.count").value_or(1)) != count) {
    keys.refuse("split.count",
                fmt::format("the file's name implies {}; shards must keep their names, such as "
                            "NAME-00001-of-00003.gguf",
                            count));
  }
  if (count > 1 && keys.count("split.no") != index) {
    keys.refuse("split.no", fmt::format("the file's name implies {}", index));
  }
}

}  // namespace

Checkpoint open_gguf(const std::filesystem::path& path, Vocabulary vocabulary,
                     const Sources& sources) {
  const std::vector<std::filesystem::path> shards = all_shards(path, sources);
  Checkpoint checkpoint{.format = Format::kGguf, .path = shards.front(), .sources = sources};
  for (std::size_t index = 0; index < shards.size(); ++index) {
    const InputFile input(shards[index], sources.held, sources.fetch);
    auto [metadata, header] = read_gguf_header(input, index == 0 ? vocabulary : Vocabulary::kSkip);
    check_place_in_split(Keys(metadata, shards[index]), index, shards.size());
    add_shard(checkpoint, input, std::move(header), shards.size());
    if (index == 0) checkpoint.metadata = std::make_shared<const Json>(std::move(metadata));
  }
  const Keys keys(*checkpoint.metadata, checkpoint.path);
  const std::size_t found = checkpoint.tensors.size();
  if (shards.size() > 1 && keys.count("split.tensors.count").value_or(found) != found) {
    keys.refuse("split.tensors.count", fmt::format("the shards hold {}", found));
  }
  return checkpoint;
}

}  // namespace larder::checkpoint
