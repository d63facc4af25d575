// Takes the place of shared/store/segment.cc at link time. There is one segment of each kind, in
// the process's own memory, and everyone sees it at the same address. It takes memory only where it
// is touched, so it can be far larger than RAM.

#include <sys/mman.h>

#include "shared/base/error.h"
#include "shared/store/segment.h"

namespace larder::store {
namespace {

std::span<std::byte>& memory(SegmentKind kind) {
  static std::array<std::span<std::byte>, kSegmentKinds.size()> bytes;
  return bytes.at(static_cast<std::size_t>(kind));
}

}  // namespace

struct Segment::Mapping {
  SegmentKind kind;
};

Segment::Segment(std::unique_ptr<Mapping> mapping)
    : mapping_(std::move(mapping)), bytes_(memory(mapping_->kind)) {}
Segment::Segment(Segment&&) noexcept = default;
Segment& Segment::operator=(Segment&&) noexcept = default;
Segment::~Segment() = default;

Segment Segment::create(const base::Instance&, SegmentKind kind, std::uint64_t bytes) {
  if (!memory(kind).empty()) ::munmap(memory(kind).data(), memory(kind).size());
  bytes = base::round_up(bytes, kHugePageBytes);
  void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) base::fail_errno("cannot map {}", base::format_bytes(bytes));
  memory(kind) = {static_cast<std::byte*>(start), bytes};
  return Segment(std::make_unique<Mapping>(kind));
}

std::optional<Segment> Segment::attach(const base::Instance&, SegmentKind kind) {
  return Segment(std::make_unique<Mapping>(kind));
}

int Segment::id() const { return static_cast<int>(mapping_->kind); }
void Segment::remove(const base::Instance&, SegmentKind) {}
void Segment::release(std::uint64_t, std::uint64_t) const {}
void Segment::populate(std::uint64_t, std::uint64_t) const {}
void Segment::map_pages(std::uint64_t, std::uint64_t, std::chrono::milliseconds) const {}
void Segment::make_read_only(std::uint64_t) const {}
void remove_segments(const base::Instance&) {}

}  // namespace larder::store
