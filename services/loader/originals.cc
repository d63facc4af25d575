#include "services/loader/originals.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <thread>

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/checkpoint/input_file.h"
#include "shared/store/weight_segment.h"

namespace larder::loader {
namespace {

using checkpoint::File;
using policy::Clock;

constexpr std::chrono::seconds kCheckEvery{1};
constexpr std::size_t kMostOthers = 64;

// A write sets the file's times as it begins, so they do not show that it is still under way.
// Linux gives no read lease while anyone has the file open for writing, but only the file's owner
// may ask for one. For the others, seeking data waits for the lock that a write holds.
bool writes_have_ended(const File& file) {
  constexpr int kTries = 10;
  const int descriptor = file.held->get();
  ::fcntl(descriptor, F_SETSIG, SIGURG);  // a writer that breaks the lease would send SIGIO
  for (int tries = 1; ::fcntl(descriptor, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN; ++tries) {
    if (tries == kTries) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));  // `touch` opens it too
  }
  ::fcntl(descriptor, F_SETLEASE, F_UNLCK);
  ::lseek(descriptor, 0, SEEK_DATA);
  return true;
}

bool is_mended(const File& file, const store::Checksum& checksum) {
  bool matches = false;
  checkpoint::InputFile(file).read_each(
      std::array{checksum.range()}, [&](std::size_t, std::string_view bytes) {
        matches = store::checksum_of(std::as_bytes(std::span(bytes))) == checksum.sum;
      });
  return matches;
}

}  // namespace

Originals::Originals(std::span<const File> files, bool direct)
    : direct_(direct),
      first_(files.begin(), files.end()),
      verify_([known = first_](std::uint32_t i, const File& file) {
        return file.bytes == known[i].bytes && file.modified_ns == known[i].modified_ns;
      }) {
  for (std::uint32_t i = 0; i < files.size(); ++i) {
    mirror::Copy whole{i, files[i]};
    whole.extents.add({0, files[i].bytes});
    copies_.push_back(std::make_shared<OpenCopy>(std::move(whole), 0, true, direct));
  }
}

void Originals::move_to_drive(std::uint32_t file, std::size_t drive) {
  copies_[file] = std::make_shared<OpenCopy>(copies_[file]->place, drive, true, direct_);
}

void Originals::note_failure(const OpenCopy& copy, mirror::Extent extent, int error_number) {
  if (&copy != copies_[copy.place.of].get()) return;  // it has been replaced meanwhile
  Trouble& trouble = troubles_[copy.place.of];
  trouble.error_number = error_number;
  trouble.extent = extent;
  trouble.is_due = true;
}

void Originals::note_damage(const store::Checksum& checksum) {
  const auto [trouble, is_new] = troubles_.try_emplace(checksum.file);
  trouble->second.damaged = &checksum;
  if (!is_new) return;
  trouble->second.error_number = EBADMSG;
  trouble->second.is_confirmed = true;
}

void Originals::look_for_changes() {
  for (const Copy& copy : copies_) {
    if (troubles_.contains(copy->place.of)) continue;
    if (const auto change = copy->find_change()) note_failure(*copy, {0, 1}, *change);
  }
}

Originals::Copy Originals::check(const OpenCopy& copy, const File& first, mirror::Extent extent,
                                 const store::Checksum* damaged, bool direct, const Verify& verify,
                                 Others& others) {
  if (others.size() > kMostOthers) others.clear();
  for (const File& candidate : {copy.place.file, first, File{first.path}}) {
    try {
      mirror::Copy place = copy.place;
      place.file = checkpoint::open_file(candidate);
      if (place.file.modified_ns != copy.place.file.modified_ns) {
        if (!writes_have_ended(place.file)) continue;
        place.file = checkpoint::inspect_file(place.file);
      }
      if (place.file.bytes != first.bytes || others.contains(place.file.version)) continue;
      if (damaged != nullptr && !is_mended(place.file, *damaged)) continue;
      if (!verify(place.of, place.file)) {
        others.insert(place.file.version);
        continue;
      }
      // A write that begins after the look above changes the version, and is checked in its turn.
      auto fresh = std::make_shared<OpenCopy>(std::move(place), copy.drive, true, direct);
      fresh->read_through(extent);
      return fresh;
    } catch (const base::Error& error) {
      base::log_debug("{}", error.what());
    }
  }
  return nullptr;
}

void Originals::tend() {
  for (auto entry = troubles_.begin(); entry != troubles_.end();) {
    Trouble& trouble = entry->second;
    Copy& copy = copies_[entry->first];
    if (trouble.check.valid() &&
        trouble.check.wait_for(Clock::duration()) == std::future_status::ready) {
      if (Copy fresh = trouble.check.get()) {
        base::log_warning(
            "going on with {}: it was touched or replaced, and has the same dense weights and "
            "samples of experts",
            copy->place.file.path.string());
        copy = std::move(fresh);
        entry = troubles_.erase(entry);
        continue;
      }
      trouble.error_number = copy->find_change().value_or(trouble.error_number);
      if (!std::exchange(trouble.is_confirmed, true))
        base::log_error("{}", store::read_error(copy->place.file, trouble.error_number));
      trouble.next_check = Clock::now() + kCheckEvery;
    }
    if (!trouble.check.valid() && (trouble.is_due || Clock::now() >= trouble.next_check)) {
      trouble.is_due = false;
      trouble.check = std::async(
          std::launch::async,
          [copy, first = first_[entry->first], extent = trouble.extent, damaged = trouble.damaged,
           direct = direct_, verify = verify_, &others = trouble.others] {
            return check(*copy, first, extent, damaged, direct, verify, others);
          });
    }
    ++entry;
  }
}

bool Originals::awaits_check(std::uint32_t file) const {
  const auto found = troubles_.find(file);
  return found != troubles_.end() && (found->second.is_due || found->second.check.valid());
}

std::optional<int> Originals::fault(std::uint32_t file) const {
  const auto found = troubles_.find(file);
  if (found == troubles_.end()) return std::nullopt;
  const Trouble& trouble = found->second;
  if (trouble.error_number == ESTALE && !trouble.is_confirmed) return std::nullopt;
  return trouble.error_number;
}

bool Originals::has_fault() const {
  return std::ranges::any_of(troubles_,
                             [&](const auto& one) { return fault(one.first).has_value(); });
}

}  // namespace larder::loader
