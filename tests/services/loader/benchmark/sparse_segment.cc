// Takes the place of shared/store/segment.cc at link time. The one segment is address space that
// takes memory only where it is touched, so it can be far larger than RAM.

#include <sys/mman.h>

#include "shared/base/error.h"
#include "shared/store/segment.h"

namespace larder::store {
namespace {

std::span<std::byte> reserve() {
  constexpr std::size_t kBytes = 128 * base::kGiB;
  void* start = ::mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) base::fail_errno("cannot map {}", base::format_bytes(kBytes));
  return {static_cast<std::byte*>(start), kBytes};
}

}  // namespace

struct Segment::Mapping {};

Segment::Segment(std::unique_ptr<Mapping>) {
  static const std::span<std::byte> space = reserve();
  bytes_ = space;
}
Segment::Segment(Segment&&) noexcept = default;
Segment& Segment::operator=(Segment&&) noexcept = default;
Segment::~Segment() = default;

Segment Segment::create(const base::Instance&, SegmentKind, std::uint64_t bytes) {
  Segment segment(nullptr);
  if (bytes > segment.bytes_.size()) base::fail("cannot hold {}", base::format_bytes(bytes));
  return segment;
}

std::optional<Segment> Segment::attach(const base::Instance&, SegmentKind) {
  return Segment(nullptr);
}

void Segment::populate(std::uint64_t, std::uint64_t) const {}
void Segment::map_pages(std::uint64_t, std::chrono::milliseconds) const {}
void Segment::make_read_only(std::uint64_t) const {}
void remove_segments(const base::Instance&) {}

}  // namespace larder::store
