#include "tests/services/compute/driver/allocations.h"

#include <atomic>
#include <cerrno>
#include <cstddef>

namespace larder::test {
namespace {

// The allocator takes no context, so these must be global.
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
thread_local bool is_watched = false;
std::atomic<std::uint64_t> count = 0;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

void note_allocation() {
  if (is_watched) ++count;
}

}  // namespace

void watch_allocations() { is_watched = true; }
std::uint64_t allocations() { return count; }

}  // namespace larder::test

#ifndef __has_feature
#define __has_feature(name) 0
#endif

// NOLINTBEGIN: the names and signatures are the C library's and the sanitizers'.
extern "C" {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || \
    __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)

// A sanitizer has its own allocator, which calls this.
void __sanitizer_malloc_hook(const volatile void*, std::size_t) { larder::test::note_allocation(); }

#else

void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t bytes) noexcept {
  larder::test::note_allocation();
  return __libc_malloc(bytes);
}

void* calloc(std::size_t count, std::size_t bytes) noexcept {
  larder::test::note_allocation();
  return __libc_calloc(count, bytes);
}

void* realloc(void* memory, std::size_t bytes) noexcept {
  larder::test::note_allocation();
  return __libc_realloc(memory, bytes);
}

void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  larder::test::note_allocation();
  return __libc_memalign(alignment, bytes);
}

int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  *memory = aligned_alloc(alignment, bytes);
  return *memory == nullptr ? ENOMEM : 0;
}

#endif
}
// NOLINTEND
