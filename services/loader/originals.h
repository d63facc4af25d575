// The model's own files, open for the loader's reads. One that has changed, or has failed a read,
// is checked on a thread of its own: first the file that is open, and then the one at its path.
// Whichever still holds the weights is used from then on. So a `touch` or a rename costs a pause,
// and other weights are refused until the right ones are back. Copies owns it, and the thread that
// polls the drives makes every call.
#pragma once

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "services/loader/open_copy.h"
#include "shared/policy/backoff.h"
#include "shared/store/checksums.h"

namespace larder::loader {

class Originals {
 public:
  using Copy = std::shared_ptr<const OpenCopy>;
  // Whether an open file can stand for the one at this index. It runs on a check's thread, and
  // throws if it cannot tell.
  using Verify = std::function<bool(std::uint32_t index, const checkpoint::File& file)>;

  // Until verify_with(), a file is the same if it has the same size and time.
  Originals(std::span<const checkpoint::File> files, bool direct);

  void verify_with(Verify verify) { verify_ = std::move(verify); }
  void move_to_drive(std::uint32_t file, std::size_t drive);

  std::span<const Copy> copies() const { return copies_; }

  // After a read that failed, as store::ReadFailure has it. The next tend() checks the file.
  void note_failure(const OpenCopy& copy, mirror::Extent extent, int error_number);

  // After a range that no copy has right. Its file then passes a check only with that mended, so a
  // sound one that is put at its path takes its place.
  void note_damage(const store::Checksum& checksum);

  // Notes those that have changed, without waiting for a read to find out.
  void look_for_changes();

  // Starts the checks that are due, and takes their results.
  void tend();

  // Until a check that began after the latest failure has ended.
  bool awaits_check(std::uint32_t file) const;

  // Why its reads fail. Empty while they work, or may once a first check has ended.
  std::optional<int> fault(std::uint32_t file) const;
  bool has_fault() const;
  bool is_checking() const { return !troubles_.empty(); }

 private:
  // The files that were read and found to be others, by their versions.
  using Others = std::set<std::uint64_t>;

  struct Trouble {
    int error_number = 0;
    mirror::Extent extent;
    const store::Checksum* damaged = nullptr;
    bool is_confirmed = false;
    bool is_due = true;  // for a check, at once
    policy::Clock::time_point next_check;
    Others others;            // the check's, while there is one
    std::future<Copy> check;  // null, if no right file can be read
  };

  static Copy check(const OpenCopy& copy, const checkpoint::File& first, mirror::Extent extent,
                    const store::Checksum* damaged, bool direct, const Verify& verify,
                    Others& others);

  bool direct_;
  std::vector<checkpoint::File> first_;  // as they were given
  Verify verify_;
  std::vector<Copy> copies_;
  std::map<std::uint32_t, Trouble> troubles_;
};

}  // namespace larder::loader
