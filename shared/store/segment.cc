#include "shared/store/segment.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bitset>
#include <boost/interprocess/mapped_region.hpp>
#include <boost/interprocess/xsi_shared_memory.hpp>
#include <cstring>
#include <fstream>
#include <iterator>
#include <mutex>
#include <sstream>
#include <vector>

#include "shared/base/error.h"
#include "shared/base/hash.h"
#include "shared/base/write_file.h"

namespace larder::store {
namespace {

namespace ipc = boost::interprocess;

constexpr int kOwnerOnly = 0600;
constexpr int kMadviseCollapse = 25;  // Linux 6.1; newer than glibc 2.36's headers

constexpr std::array<char, 8> kMagic{'L', 'A', 'R', 'D', 'E', 'R', 'S', 'G'};
constexpr std::size_t kLabelOffset = sizeof(std::uint64_t);

key_t key_of(const base::Instance& instance, SegmentKind kind) {
  const std::uint64_t hash = base::Hash().add(instance.folder().string()).add(kind).value();
  return static_cast<key_t>(hash >> 33 | 1);  // never IPC_PRIVATE
}

shmid_ds inspect(int id) {
  shmid_ds status{};
  if (::shmctl(id, IPC_STAT, &status) != 0) base::fail_errno("cannot inspect shared memory {}", id);
  return status;
}

std::filesystem::path number_path(const base::Instance& instance, SegmentKind kind) {
  constexpr std::array kNames{"weights.id", "sequences.id", "bookkeeping.id"};
  return instance.folder() / kNames.at(static_cast<std::size_t>(kind));
}

// The key comes first, since a number may have been published just as its segment was replaced.
ipc::xsi_shared_memory open_segment(const base::Instance& instance, SegmentKind kind) {
  shmid_ds status{};
  if (int id = 0; ::shmget(key_of(instance, kind), 0, 0) < 0 && errno == ENOENT &&
                  std::ifstream(number_path(instance, kind)) >> id &&
                  ::shmctl(id, IPC_STAT, &status) == 0) {
    instance.create_folder();  // refuses one that another user has planted
    return {ipc::open_only, id};
  }
  return {ipc::open_only, ipc::xsi_key(key_of(instance, kind))};
}

std::optional<ipc::xsi_shared_memory> find(const base::Instance& instance, SegmentKind kind) {
  try {
    ipc::xsi_shared_memory memory = open_segment(instance, kind);
    const ipc_perm owner = inspect(memory.get_shmid()).shm_perm;
    if (owner.cuid != ::geteuid() || (owner.mode & 0777) != kOwnerOnly) {
      base::fail("the shared-memory key of instance {} is taken by user {}; choose another name",
                 instance.name(), owner.cuid);
    }
    return memory;
  } catch (const ipc::interprocess_exception& error) {
    if (error.get_native_error() == ENOENT) return std::nullopt;
    base::fail("cannot open the shared memory of instance {}: {}", instance.name(), error.what());
  }
}

// Huge pages need an aligned address, and Boost leaves the choice to the kernel. This finds a gap,
// which another thread's mapping may take first.
ipc::mapped_region map_aligned(const ipc::xsi_shared_memory& memory) {
  const std::size_t gap_bytes = inspect(memory.get_shmid()).shm_segsz + kHugePageBytes;
  for (int attempt = 0;; ++attempt) {
    void* gap = ::mmap(nullptr, gap_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (gap == MAP_FAILED) base::fail_errno("cannot map {}", base::format_bytes(gap_bytes));
    ::munmap(gap, gap_bytes);
    std::size_t room = gap_bytes;
    try {
      return {memory, ipc::read_write, 0, 0, std::align(kHugePageBytes, 1, gap, room)};
    } catch (const ipc::interprocess_exception& error) {
      if (attempt == 8) base::fail("cannot map shared memory: {}", error.what());
    }
  }
}

// Spreads the pages that are yet to be taken over the NUMA nodes that this process may use, since
// every thread reads all of them. Returns the number of nodes; 1 where the kernel does not tell.
std::size_t interleave(std::span<std::byte> bytes) {
  std::bitset<1024> nodes;  // the most that Linux is built for
  ::syscall(SYS_get_mempolicy, nullptr, &nodes, nodes.size(), nullptr, MPOL_F_MEMS_ALLOWED);
  const bool spread = nodes.count() > 1 && ::syscall(SYS_mbind, bytes.data(), bytes.size(),
                                                     MPOL_INTERLEAVE, &nodes, nodes.size(), 0) == 0;
  return spread ? nodes.count() : 1;
}

constexpr std::size_t kId = 1, kMode = 2, kSize = 3, kAttached = 6, kResident = 14;

// The kernel's table, with those columns among others.
std::vector<std::vector<std::string>> list_segments() {
  std::vector<std::vector<std::string>> rows;
  std::ifstream table("/proc/sysvipc/shm");
  std::string line;
  for (std::getline(table, line); std::getline(table, line);) {
    std::istringstream columns(line);
    std::vector<std::string> row{std::istream_iterator<std::string>(columns), {}};
    if (row.size() > kResident) rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace

struct Segment::Mapping {
  explicit Mapping(const ipc::xsi_shared_memory& memory)
      : id(memory.get_shmid()),
        region(map_aligned(memory)),
        populated(region.get_size() / kHugePageBytes) {}

  int id;
  ipc::mapped_region region;
  std::vector<std::once_flag> populated;
  std::size_t nodes = 1;
};

Segment::Segment(std::unique_ptr<Mapping> mapping)
    : mapping_(std::move(mapping)),
      bytes_(static_cast<std::byte*>(mapping_->region.get_address()), mapping_->region.get_size()) {
  mapping_->nodes = interleave(bytes_);
  // Over Arm's pages of 16 or 64 KiB, a huge one has 32 or 512 MiB, and would overrun the budget.
  const bool huge_pages_fit = ::getpagesize() == 4 * base::kKiB;
  ::madvise(bytes_.data(), bytes_.size(), huge_pages_fit ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  ::madvise(bytes_.data(), bytes_.size(), MADV_DONTDUMP);
}

Segment::Segment(Segment&&) noexcept = default;
Segment& Segment::operator=(Segment&&) noexcept = default;
Segment::~Segment() = default;

Segment Segment::create(const base::Instance& instance, SegmentKind kind, std::uint64_t bytes) {
  try {
    Segment segment(std::make_unique<Mapping>(
        ipc::xsi_shared_memory(ipc::create_only, ipc::xsi_key(key_of(instance, kind)),
                               base::round_up(bytes, kHugePageBytes), kOwnerOnly)));
    SegmentLabel label{kMagic};
    instance.name().copy(label.instance.data(), label.instance.size() - 1);
    std::memcpy(&segment.bytes_[kLabelOffset], &label, sizeof label);
    return segment;
  } catch (const ipc::interprocess_exception& error) {
    base::fail("cannot create {} of shared memory: {}; see kernel.shmmax and kernel.shmall",
               base::format_bytes(bytes), error.what());
  }
}

std::optional<Segment> Segment::attach(const base::Instance& instance, SegmentKind kind) {
  try {
    const auto memory = find(instance, kind);
    if (!memory) return std::nullopt;
    return Segment(std::make_unique<Mapping>(*memory));
  } catch (const base::Error&) {
    if (::shmget(key_of(instance, kind), 0, 0) < 0 && errno == ENOENT)
      return std::nullopt;  // just removed
    throw;
  }
}

void Segment::remove(const base::Instance& instance, SegmentKind kind) {
  if (const auto memory = find(instance, kind)) ipc::xsi_shared_memory::remove(memory->get_shmid());
  ::unlink(number_path(instance, kind).c_str());
}

int Segment::id() const { return mapping_->id; }

bool Segment::attached_elsewhere() const { return inspect(mapping_->id).shm_nattch > 1; }

std::uint64_t Segment::taken_bytes() const {
  for (const std::vector<std::string>& row : list_segments()) {
    if (std::stoi(row[kId]) == id()) return std::stoull(row[kResident]);
  }
  return 0;
}

void Segment::publish(const base::Instance& instance, SegmentKind kind) const {
  base::replace_file(number_path(instance, kind), std::to_string(mapping_->id),
                     base::Readers::kOwner);
}

void forget_published_segments(const base::Instance& instance) {
  for (const SegmentKind kind : kSegmentKinds) std::filesystem::remove(number_path(instance, kind));
}

void Segment::populate(std::uint64_t offset, std::uint64_t bytes) const {
  for (std::uint64_t page = offset / kHugePageBytes; page * kHugePageBytes < offset + bytes;
       ++page) {
    std::call_once(mapping_->populated.at(page), [&] {
      // A collapse needs one small page to be there, and stays on its node. Nodes take small pages
      // in turn, so with an even number of them the first would always be on the same one.
      const std::size_t small_bytes = ::getpagesize();
      const std::size_t nodes = mapping_->nodes;
      const std::size_t first = page * (kHugePageBytes / small_bytes) % nodes;
      std::byte* start = &bytes_[page * kHugePageBytes];
      ::madvise(start + (page + nodes - first) % nodes * small_bytes, 1, MADV_POPULATE_WRITE);
      // Failures leave the pages to ordinary faults.
      if (::madvise(start, kHugePageBytes, kMadviseCollapse) != 0) {
        ::madvise(start, kHugePageBytes, MADV_POPULATE_WRITE);
      }
    });
  }
}

void Segment::release(std::uint64_t offset, std::uint64_t end) const {
  const std::uint64_t first = base::divide_up(offset, kHugePageBytes), last = end / kHugePageBytes;
  if (first >= last) return;
  if (::madvise(&bytes_[first * kHugePageBytes], (last - first) * kHugePageBytes, MADV_REMOVE) != 0)
    base::fail_errno("cannot give shared memory back");
  for (std::uint64_t page = first; page < last; ++page)
    std::construct_at(&mapping_->populated[page]);
}

void Segment::map_pages(std::uint64_t offset, std::uint64_t end,
                        std::chrono::milliseconds time) const {
  const auto give_up = std::chrono::steady_clock::now() + time;
  for (; offset < end && std::chrono::steady_clock::now() < give_up; offset += kHugePageBytes)
    ::madvise(&bytes_[offset], kHugePageBytes, MADV_POPULATE_READ);
}

void Segment::make_read_only(std::uint64_t offset) const {
  if (::mprotect(bytes_.data() + offset, bytes_.size() - offset, PROT_READ) != 0) {
    base::fail_errno("cannot protect the weights");
  }
}

void remove_segments_of_parts(const base::Instance& instance) {
  for (const IdleSegment& idle : find_idle_segments()) {
    if (idle.instance.starts_with(instance.name() + base::Instance::kPartMark))
      remove_segments(base::Instance(idle.instance));
  }
}

void remove_segments(const base::Instance& instance) {
  for (const SegmentKind kind : kSegmentKinds) Segment::remove(instance, kind);
}

std::vector<IdleSegment> find_idle_segments() {
  std::vector<IdleSegment> idle;
  for (const std::vector<std::string>& row : list_segments()) {
    if (row[kMode] != "600" || row[kAttached] != "0" ||
        std::stoull(row[kSize]) % kHugePageBytes != 0) {
      continue;
    }
    const void* start = ::shmat(std::stoi(row[kId]), nullptr, SHM_RDONLY);
    if (start == MAP_FAILED) continue;
    SegmentLabel label{};
    std::memcpy(&label, static_cast<const char*>(start) + kLabelOffset, sizeof label);
    ::shmdt(start);
    label.instance.back() = '\0';
    if (label.magic == kMagic)
      idle.push_back({std::stoi(row[kId]), std::stoull(row[kResident]), label.instance.data()});
  }
  return idle;
}

bool gets_huge_pages() try {
  const ipc::xsi_shared_memory memory(ipc::create_only, ipc::xsi_key(), kHugePageBytes, kOwnerOnly);
  const ipc::mapped_region region = map_aligned(memory);
  ipc::xsi_shared_memory::remove(memory.get_shmid());
  ::madvise(region.get_address(), kHugePageBytes, MADV_HUGEPAGE);
  ::madvise(region.get_address(), 1, MADV_POPULATE_WRITE);
  return ::madvise(region.get_address(), kHugePageBytes, kMadviseCollapse) == 0;
} catch (const ipc::interprocess_exception&) {
  return false;
}

}  // namespace larder::store
