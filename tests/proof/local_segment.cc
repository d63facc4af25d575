// Takes the place of shared/store/segment.cc at link time. There is one segment, in the process's
// own memory, and everyone sees it at the same address. It takes memory only where it is touched,
// so it can be far larger than RAM.

#include <sys/mman.h>

#include "shared/base/error.h"
#include "shared/store/segment.h"

namespace larder::store {
namespace {

std::span<std::byte>& memory() {
  static std::span<std::byte> bytes;
  return bytes;
}

}  // namespace

struct Segment::Mapping {};

Segment::Segment(std::unique_ptr<Mapping> mapping)
    : mapping_(std::move(mapping)), bytes_(memory()) {}
Segment::Segment(Segment&&) noexcept = default;
Segment& Segment::operator=(Segment&&) noexcept = default;
Segment::~Segment() = default;

Segment Segment::create(const base::Instance&, SegmentKind, std::uint64_t bytes) {
  if (!memory().empty()) ::munmap(memory().data(), memory().size());
  void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) base::fail_errno("cannot map {}", base::format_bytes(bytes));
  memory() = {static_cast<std::byte*>(start), bytes};
  return Segment(nullptr);
}

std::optional<Segment> Segment::attach(const base::Instance&, SegmentKind) {
  return Segment(nullptr);
}

void Segment::populate(std::uint64_t, std::uint64_t) const {}
void Segment::map_pages(std::uint64_t, std::chrono::milliseconds) const {}
void Segment::make_read_only(std::uint64_t) const {}
void remove_segments(const base::Instance&) {}

}  // namespace larder::store
