// Compute's working memory: a Buffer owns some, and Rows is a view that owns none.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <string_view>

#include "kernels/ops/memory.h"

namespace larder::compute {

namespace ops = kernels::ops;
using ops::Rows;

// Zeroed memory that starts on a cache line. calloc leaves a large one untouched, so that a new
// compute service has no buffers to clear before its first token.
template <typename T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t count)
      : bytes_(ops::whole_lines(count * sizeof(T))),
        memory_(std::calloc(bytes_ + ops::kLineBytes, 1)),
        start_(memory_.get()) {
    if (!memory_) throw std::bad_alloc();
    std::size_t room = bytes_ + ops::kLineBytes;
    std::align(ops::kLineBytes, bytes_, start_, room);
  }

  T* data() { return static_cast<T*>(start_); }
  const T* data() const { return static_cast<const T*>(start_); }
  std::size_t size() const { return bytes_ / sizeof(T); }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  std::size_t bytes_ = 0;
  std::unique_ptr<void, Free> memory_;
  void* start_ = nullptr;
};

inline std::string_view float_bytes(const Rows& rows) {
  assert(rows.stride == rows.width);
  return {reinterpret_cast<const char*>(rows.data), rows.count * rows.width * sizeof(float)};
}

}  // namespace larder::compute
