// What Drives does with a range's checksum.
#include "services/loader/drives.h"
#include "shared/base/log.h"
#include "shared/store/expert_table.h"
#include "shared/store/read_failure.h"

namespace larder::loader {

void Drives::check_against(store::Checksums checksums, std::atomic<std::uint64_t>& damaged_reads) {
  checksums_ = checksums;
  damaged_reads_ = &damaged_reads;
}

std::size_t Drives::original_drive(std::uint32_t file) const {
  return copies_.originals().copies()[file]->drive;
}

bool Drives::matches(store::Checksum& checksum, const std::byte* bytes) {
  const std::uint64_t sum = store::checksum_of({bytes, checksum.bytes});
  if (checksum.sum == store::Checksum::kUnknown) checksum.sum = sum;
  if (checksum.sum == sum) return true;
  if (!failed_.contains(&checksum)) ++*damaged_reads_;
  return false;
}

bool Drives::check(const checkpoint::FileRange& range, const std::byte* bytes) {
  store::Checksum* checksum = checksums_.find(range);
  return checksum == nullptr || matches(*checksum, bytes);
}

bool Drives::may_skip_check(const Range& range) const {
  return range.is_in_haste && range.checksum != nullptr && *damaged_reads_ == 0 &&
         !(range.checksum->sum == store::Checksum::kUnknown && range.suspect);
}

bool Drives::passes_check(Range& range) {
  if (range.checksum == nullptr ||
      (range.checksum->sum == store::Checksum::kUnknown && range.suspect) ||
      matches(*range.checksum, range.into + range.range.offset % store::kDiskBlockBytes)) {
    return true;
  }
  ++range.mismatches;
  return false;
}

std::optional<std::size_t> Drives::next_to_try(Range& range) const {
  const auto [file, offset, bytes] = range.range;
  if (range.mismatches == 1) return original_drive(file);
  while (range.from != From::kOriginal && range.next_mirror < copies_.drives().size()) {
    const std::size_t drive = range.next_mirror++;
    if (drive != original_drive(file) &&
        copies_.find_on(drive, file, {offset, offset + bytes}) != nullptr)
      return drive;
  }
  return std::nullopt;
}

void Drives::note_outcome(const Range& range) {
  if (range.checksum == nullptr) return;
  const checkpoint::File& file = copies_.originals().copies()[range.range.file]->place.file;
  if (range.error_number == EBADMSG || range.error_number == ETIMEDOUT) {
    if (range.checksum->sum == store::Checksum::kUnknown && !range.is_counted)
      return;  // nobody needs it
    if (range.mismatches > 0) copies_.originals().note_damage(*range.checksum);
    if (failed_.insert_or_assign(range.checksum, *range.error_number).second &&
        range.mismatches > 0) {
      base::log_error("{}",
                      store::read_error(file, *range.error_number,
                                        fmt::format("the weight at byte {}", range.range.offset)));
    }
    return;
  }
  if (range.error_number) return;
  failed_.erase(range.checksum);
  // The original alone was right, so the mirror was not.
  if (range.mismatches == 1 && range.suspect &&
      copies_.drives()[original_drive(range.range.file)].is_on)
    return copies_.give_up(*range.suspect, EBADMSG);
  if (range.mismatches > 0) {
    base::log_warning("the weight at byte {} of {} was damaged as it was read, and is right {}",
                      range.range.offset, file.path.string(),
                      range.mismatches == 1 ? "at the second try" : "in a mirror");
  }
}

}  // namespace larder::loader
