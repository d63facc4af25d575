// Views of memory that someone else owns.
#pragma once

#include <cassert>
#include <cstddef>
#include <span>

namespace larder::kernels::ops {

inline constexpr std::size_t kLineBytes = 64;

inline std::size_t whole_lines(std::size_t bytes) {
  return (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
}

// One row for each token, or for each thread.
template <typename T>
struct View {
  T* operator[](std::size_t index) const { return data + index * stride; }
  std::span<T> row(std::size_t index) const {
    assert(index < count);
    return {(*this)[index], width};
  }
  View part(std::size_t first, std::size_t rows) const {
    assert(first + rows <= count);
    return {(*this)[first], rows, width, stride};
  }

  T* data = nullptr;
  std::size_t count = 0;
  std::size_t width = 0;
  std::size_t stride = width;
};

using Rows = View<float>;

// Cuts a workspace into arrays that start on cache lines. Without memory it only counts, so the
// code that takes a workspace's arrays is also the code that sizes it.
class Carver {
 public:
  Carver() = default;
  explicit Carver(std::span<std::byte> memory) : memory_(memory) {}

  std::size_t used_bytes() const { return used_; }

  template <typename T>
  std::span<T> take(std::size_t count) {
    const std::size_t at = used_;
    used_ += whole_lines(count * sizeof(T));
    if (memory_.data() == nullptr) return {};
    assert(used_ <= memory_.size());
    return {reinterpret_cast<T*>(memory_.data() + at), count};
  }

  // No two rows share a cache line.
  template <typename T>
  View<T> take(std::size_t rows, std::size_t width) {
    const std::size_t stride = whole_lines(width * sizeof(T)) / sizeof(T);
    return {take<T>(rows * stride).data(), rows, width, stride};
  }

 private:
  std::span<std::byte> memory_;
  std::size_t used_ = 0;
};

}  // namespace larder::kernels::ops
