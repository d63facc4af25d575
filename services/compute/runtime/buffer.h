// Compute's working memory: a Buffer owns some, and Rows is a view that owns none.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <string_view>

namespace larder::compute {

// Zeroed memory that starts on a cache line. calloc leaves a large one untouched, so that a new
// compute service has no buffers to clear before its first token.
template <typename T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t count)
      : bytes_((count * sizeof(T) + kLineBytes - 1) / kLineBytes * kLineBytes),
        memory_(std::calloc(bytes_ + kLineBytes, 1)),
        start_(memory_.get()) {
    if (!memory_) throw std::bad_alloc();
    std::size_t room = bytes_ + kLineBytes;
    std::align(kLineBytes, bytes_, start_, room);
  }

  T* data() { return static_cast<T*>(start_); }
  std::size_t size() const { return bytes_ / sizeof(T); }

 private:
  static constexpr std::size_t kLineBytes = 64;

  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  std::size_t bytes_ = 0;
  std::unique_ptr<void, Free> memory_;
  void* start_ = nullptr;
};

// A view of one row of floats for each token.
struct Rows {
  float* operator[](std::size_t row) const { return data + row * width; }
  Rows part(std::size_t first, std::size_t rows) const { return {(*this)[first], rows, width}; }

  float* data = nullptr;
  std::size_t count = 0;
  std::size_t width = 0;
};

inline std::string_view float_bytes(const Rows& rows) {
  return {reinterpret_cast<const char*>(rows.data), rows.count * rows.width * sizeof(float)};
}

}  // namespace larder::compute
