// Brings the dense weights into the segment, through a small staging area. They come from the
// model's own files, since a mirror is known by its experts. Those that stream are only read, for
// the checkpoint's identity. The loader's main thread owns it and makes every call; hashing and
// quantizing use short-lived threads.
#pragma once

#include <array>
#include <cstdint>
#include <future>
#include <mutex>
#include <optional>
#include <vector>

#include "kernels/kernels.h"
#include "services/loader/dense_placer.h"
#include "services/loader/drives.h"
#include "shared/families/identity.h"
#include "shared/store/weight_store.h"

namespace larder::loader {

std::uint64_t stored_dense_bytes(const families::LoadPlan& plan);

class DenseLoader {
 public:
  // `threads` share the work of quantizing. `digests` is given every byte that is read.
  DenseLoader(const store::WeightStore& weights, Drives& drives,
              const kernels::Kernels& kernels = kernels::select_kernels(""),
              std::size_t threads = 1, families::Digests* digests = nullptr);

  // Places what has arrived and asks for more. False once all is in place. Throws, naming the
  // file, if a read fails.
  bool advance();

  std::uint64_t bytes_loaded() const { return bytes_loaded_; }

 private:
  static constexpr std::size_t kBuffers = 6;

  struct Batch {
    std::size_t number = 0;
    families::StoredMatrix stored;
    int reads_left = 0;
  };

  void start(std::size_t index);
  std::byte* buffer(std::size_t index) const { return staging_ + index * buffer_bytes_; }
  void hash(const Batch& batch, const std::byte* buffer);

  const store::WeightStore& weights_;
  Drives& drives_;
  DensePlacer placer_;
  families::Digests* digests_;
  std::uint64_t buffer_bytes_;
  std::size_t next_batch_ = 0;
  std::array<std::optional<Batch>, kBuffers> in_flight_;
  std::byte* staging_ = nullptr;  // the drives own it
  std::uint64_t bytes_loaded_ = 0;
  std::mutex digests_mutex_;
  std::array<std::future<void>, kBuffers> hashing_;  // of what lies in each buffer
};

}  // namespace larder::loader
