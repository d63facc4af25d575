// Every copy of the model's files, by drive: the model's own folder, and then each mirror. A drive
// that fails is dropped, and is tried again on a thread of its own, since that may hang. A file's
// original is always there, as the last resort. Drives owns it, and the thread that polls the
// drives makes every call.
#pragma once

#include <future>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "services/loader/originals.h"
#include "shared/policy/pace.h"

namespace larder::loader {

class Copies {
 public:
  using Copy = Originals::Copy;

  // Of the latest comparison of each copy, as it was then.
  struct Verdict {
    checkpoint::File file;
    std::string difference;
  };
  using Verdicts = std::map<std::filesystem::path, Verdict>;

  struct Drive {
    std::string mirror;  // empty for the model's own folder
    bool is_on = false;
    std::string reason;        // why it is not
    std::vector<Copy> copies;  // for each file; null where it has none, or the original
    policy::Pace pace;
    policy::Backoff backoff;
    Verdicts verdicts;  // the trial's, while there is one
    std::future<std::vector<Copy>> trial;
  };

  Copies(std::span<const checkpoint::File> files, bool direct);

  // Call it once. It waits a little for the mirrors, and goes on without those that fail. `model`
  // must outlive it.
  void add_mirrors(std::span<const std::string> mirrors, const families::Model& model);

  std::span<const Drive> drives() const { return drives_; }
  Originals& originals() { return originals_; }
  const Originals& originals() const { return originals_; }
  policy::Pace& pace_of(const OpenCopy& copy) { return drives_[copy.drive].pace; }

  // The copy that would deliver these bytes first.
  const Copy& choose(std::uint32_t file, mirror::Extent extent,
                     policy::Clock::time_point now) const;

  // Null if that drive is off, or has not got these bytes.
  const Copy* find_on(std::size_t drive, std::uint32_t file, mirror::Extent extent) const;

  // Drops a drive, even the only one.
  void give_up(const OpenCopy& copy, int error_number);

  // After a failed read. Where there are mirrors, its drive is dropped.
  void fail(const OpenCopy& copy, int error_number);

  // Starts the trials and checks that are due, and takes their results.
  void tend();

  // Whether a trial or a check is under way.
  bool is_checking() const;

  // Of the drives that are on, together. Empty until one has been measured.
  std::optional<double> bytes_per_second() const;

 private:
  void drop(Drive& drive, const std::string& reason);
  void start_trial(std::size_t index);
  void end_trial(Drive& drive);

  bool direct_;
  const families::Model* model_ = nullptr;
  Originals originals_;
  std::vector<Drive> drives_;
};

}  // namespace larder::loader
