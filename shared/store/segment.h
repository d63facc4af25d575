// A System V shared-memory segment, mapped on a 2 MiB boundary. It outlives every process until it
// is removed, and only its owner may attach. A Segment owns its mapping; threads may share it.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shared/base/instance.h"
#include "shared/base/units.h"

namespace larder::store {

inline constexpr std::uint64_t kHugePageBytes = 2 * base::kMiB;
inline constexpr std::uint64_t kCacheLineBytes = 64;

enum class SegmentKind { kWeights, kSequences, kBookkeeping };
inline constexpr std::array kSegmentKinds{SegmentKind::kWeights, SegmentKind::kSequences,
                                          SegmentKind::kBookkeeping};

// Each segment's header has one after its first word, by which to find segments that were left.
struct SegmentLabel {
  std::array<char, 8> magic;
  std::array<char, 56> instance;
};

class Segment {
 public:
  // All zeros, but for its label. Memory is taken when it is touched or populated.
  static Segment create(const base::Instance& instance, SegmentKind kind, std::uint64_t bytes);
  static std::optional<Segment> attach(const base::Instance& instance, SegmentKind kind);
  // It is freed once no process has it mapped.
  static void remove(const base::Instance& instance, SegmentKind kind);

  Segment(Segment&& other) noexcept;
  Segment& operator=(Segment&& other) noexcept;
  ~Segment();

  std::span<std::byte> bytes() const { return bytes_; }
  int id() const;  // no other segment has it while this one is mapped
  bool attached_elsewhere() const;
  std::uint64_t taken_bytes() const;  // of memory

  // Writes its number into the instance's folder. While this process has it mapped, others then
  // find it even if its key has gone, as when logind removes a user's segments at logout.
  void publish(const base::Instance& instance, SegmentKind kind) const;

  // Takes the memory now, as huge pages where the kernel has them, changing no byte. Any thread
  // may call it, and a range that was populated before costs nothing.
  void populate(std::uint64_t offset, std::uint64_t bytes) const;

  // Gives back the memory of the whole huge pages within the range, in every process. They then
  // read as zeros. No other thread may be populating them.
  void release(std::uint64_t offset, std::uint64_t end) const;

  // Fills this process's page tables for a range, for as long as `time` allows.
  void map_pages(std::uint64_t offset, std::uint64_t end, std::chrono::milliseconds time) const;

  // For this process, from a page boundary to the end.
  void make_read_only(std::uint64_t offset) const;

 private:
  struct Mapping;
  explicit Segment(std::unique_ptr<Mapping> mapping);

  std::unique_ptr<Mapping> mapping_;
  std::span<std::byte> bytes_;
};

// Frees the instance's segments, as soon as no process has them mapped.
void remove_segments(const base::Instance& instance);

// The same, for those that its parts have left, and that no process maps.
void remove_segments_of_parts(const base::Instance& instance);

// Before a start: a number that was published earlier may by now be another's.
void forget_published_segments(const base::Instance& instance);

struct IdleSegment {
  int id = 0;
  std::uint64_t bytes = 0;  // that it has taken
  std::string instance;
};

// Those that no process has mapped, and that this user may read.
std::vector<IdleSegment> find_idle_segments();

// Whether populate() would get huge pages now.
bool gets_huge_pages();

}  // namespace larder::store
