#include "shared/wire/codec.h"

#include <bit>
#include <type_traits>

#include "shared/base/error.h"

namespace larder::wire {
namespace {

static_assert(std::endian::native == std::endian::little);

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <typename T>
concept Record = requires(T record) { record.fields(); };

template <typename T>
concept List = requires(T list) { list.emplace_back(); } || std::is_same_v<T, std::string>;

class Writer {
 public:
  explicit Writer(std::string& frame) : frame_(frame) {}

  template <Scalar T>
  void put(T value) {
    frame_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  template <Record T>
  void put(const T& record) {
    // fields() serves both directions, and is only read through here.
    std::apply([&](const auto&... field) { (put(field), ...); }, const_cast<T&>(record).fields());
  }

  template <List T>
  void put(const T& list) {
    put(static_cast<std::uint32_t>(list.size()));
    for (const auto& item : list) put(item);
  }

  void put(std::string_view bytes) {
    put(static_cast<std::uint32_t>(bytes.size()));
    frame_.append(bytes);
  }

  template <typename T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }

 private:
  std::string& frame_;
};

class Reader {
 public:
  explicit Reader(std::string_view frame) : rest_(frame) {}

  bool at_end() const { return rest_.empty(); }

  template <typename T>
  T take() {
    T value{};
    get(value);
    return value;
  }

 private:
  void need(std::size_t bytes) const {
    if (bytes > rest_.size()) base::fail("a wire message is cut short");
  }

  template <Scalar T>
  void get(T& value) {
    need(sizeof value);
    rest_.copy(reinterpret_cast<char*>(&value), sizeof value);
    rest_.remove_prefix(sizeof value);
  }

  void get(bool& value) { value = take<std::uint8_t>() != 0; }

  template <Record T>
  void get(T& record) {
    std::apply([&](auto&... field) { (get(field), ...); }, record.fields());
  }

  template <List T>
  void get(T& list) {
    const auto count = take<std::uint32_t>();
    need(count);
    list.resize(count);
    for (auto& item : list) get(item);
  }

  void get(std::string_view& bytes) {
    const auto count = take<std::uint32_t>();
    need(count);
    bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
  }

  template <typename T>
  void get(std::optional<T>& value) {
    if (take<bool>()) value = take<T>();
  }

  std::string_view rest_;
};

template <std::size_t kIndex = 0>
Message take_message(Reader& reader, std::size_t index) {
  if constexpr (kIndex == std::variant_size_v<Message>) {
    base::fail("unknown wire message {}", index);
  } else {
    if (index == kIndex) return reader.take<std::variant_alternative_t<kIndex, Message>>();
    return take_message<kIndex + 1>(reader, index);
  }
}

}  // namespace

void encode(const Message& message, std::string& frame) {
  frame.clear();
  Writer writer(frame);
  writer.put(kVersion);
  writer.put(static_cast<std::uint8_t>(message.index()));
  std::visit([&](const auto& body) { writer.put(body); }, message);
}

Message decode(std::string_view frame) {
  Reader reader(frame);
  if (const auto version = reader.take<std::uint16_t>(); version != kVersion) {
    base::fail("a peer speaks wire version {}, and this program {}; run services of one release",
               version, kVersion);
  }
  Message message = take_message(reader, reader.take<std::uint8_t>());
  if (!reader.at_end()) base::fail("a wire message has bytes left over");
  return message;
}

}  // namespace larder::wire
