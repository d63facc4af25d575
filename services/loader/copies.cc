#include "services/loader/copies.h"

#include <algorithm>
#include <cmath>

#include "shared/base/error.h"
#include "shared/base/log.h"
#include "shared/store/weight_segment.h"

namespace larder::loader {
namespace {

using policy::Clock;

constexpr std::chrono::seconds kFirstTrialPatience{5};

std::string title(const Copies::Drive& drive) {
  return drive.mirror.empty() ? "the model's own folder" : "the mirror " + drive.mirror;
}

// A copy that has not changed is not compared again, since by now the original may be gone. One
// that has may be wrong anywhere, unless `larder mirror` wrote it.
void compare(const mirror::Copy& copy, const checkpoint::File& original, Copies::Verdicts& verdicts,
             const families::Model& model) {
  const bool is_known = verdicts.contains(copy.file.path);
  if (!is_known || verdicts[copy.file.path].file != copy.file) {
    std::string difference;
    try {
      mirror::compare_samples(copy, original, model);
      if (is_known && !copy.is_part) mirror::compare_all(copy, original, [](std::uint64_t) {});
    } catch (const mirror::Differs& error) {
      if (copy.is_part) throw;  // its index may be mended
      difference = error.what();
    }
    verdicts[copy.file.path] = {copy.file, difference};
    verdicts[copy.file.path].file.held.reset();  // or a deleted copy would keep its room
  }
  if (const std::string& difference = verdicts[copy.file.path].difference; !difference.empty())
    throw base::Error(difference);
}

}  // namespace

Copies::Copies(std::span<const checkpoint::File> files, bool direct)
    : direct_(direct), originals_(files, direct), drives_(1) {
  drives_[0].is_on = true;
  drives_[0].copies.resize(files.size());
}

void Copies::add_mirrors(std::span<const std::string> mirrors, const families::Model& model) {
  model_ = &model;
  for (const std::string& mirror : mirrors) {
    const std::size_t files = originals_.copies().size();
    for (std::uint32_t i = 0; i < files; ++i) {
      if (mirror::lies_in(model.plan.files[i], mirror)) originals_.move_to_drive(i, drives_.size());
    }
    drives_.push_back({.mirror = mirror, .copies = std::vector<Copy>(files)});
  }
  tend();
  const auto end = Clock::now() + kFirstTrialPatience;
  for (const Drive& drive : drives_) {
    if (drive.trial.valid()) drive.trial.wait_until(end);
  }
  tend();
}

const Copies::Copy& Copies::choose(std::uint32_t file, mirror::Extent extent,
                                   Clock::time_point now) const {
  const Copy* best = &originals_.copies()[file];
  const auto seconds = [&](const Copy& copy) {
    const Drive& drive = drives_[copy->drive];
    return drive.is_on ? drive.pace.seconds_for(extent.bytes(), now) : HUGE_VAL;
  };
  for (const Drive& drive : drives_) {
    const Copy& copy = drive.copies[file];
    if (copy && copy->place.extents.holds(extent) && seconds(copy) < seconds(*best)) best = &copy;
  }
  return *best;
}

const Copies::Copy* Copies::find_on(std::size_t drive, std::uint32_t file,
                                    mirror::Extent extent) const {
  const Copy& original = originals_.copies()[file];
  const Copy& copy = original->drive == drive ? original : drives_[drive].copies[file];
  return drives_[drive].is_on && copy && copy->place.extents.holds(extent) ? &copy : nullptr;
}

void Copies::give_up(const OpenCopy& copy, int error_number) {
  Drive& drive = drives_[copy.drive];
  if (drive.is_on) drop(drive, store::read_error(copy.place.file, error_number));
}

void Copies::fail(const OpenCopy& copy, int error_number) {
  if (drives_.size() > 1) give_up(copy, error_number);
}

void Copies::drop(Drive& drive, const std::string& reason) {
  if (reason != drive.reason) base::log_warning("going on without {}: {}", title(drive), reason);
  drive.is_on = false;
  drive.reason = reason;
  std::ranges::fill(drive.copies, nullptr);
  drive.backoff.fail(Clock::now());
}

void Copies::tend() {
  originals_.tend();
  for (std::size_t index = 0; index < drives_.size(); ++index) {
    Drive& drive = drives_[index];
    if (drive.is_on) continue;
    if (!drive.trial.valid()) {
      if (drive.backoff.is_over(Clock::now())) start_trial(index);
    } else if (drive.trial.wait_for(Clock::duration()) == std::future_status::ready) {
      end_trial(drive);
    }
  }
}

void Copies::start_trial(std::size_t index) {
  Drive& drive = drives_[index];
  auto trial = [index, mirror = drive.mirror, &verdicts = drive.verdicts,
                originals = std::vector(originals_.copies().begin(), originals_.copies().end()),
                model = model_, direct = direct_] {
    std::vector<Copy> opened;
    for (const Copy& original : originals) {
      if (original->drive == index) original->try_reading();
    }
    for (mirror::Copy& copy :
         mirror.empty() ? std::vector<mirror::Copy>() : mirror::find_copies(mirror, *model)) {
      compare(copy, originals[copy.of]->place.file, verdicts, *model);
      opened.push_back(std::make_shared<OpenCopy>(std::move(copy), index, false, direct));
    }
    for (const Copy& copy : opened) copy->try_reading();
    return opened;
  };
  drive.trial = std::async(std::launch::async, std::move(trial));
}

void Copies::end_trial(Drive& drive) try {
  const std::vector<Copy> opened = drive.trial.get();
  for (const Copy& copy : opened) drive.copies[copy->place.of] = copy;
  drive.is_on = true;
  drive.reason.clear();
  base::log_info("reading from {}", title(drive));
} catch (const std::exception& error) {
  drop(drive, error.what());
}

bool Copies::is_checking() const {
  return originals_.is_checking() ||
         std::ranges::any_of(drives_, [](const Drive& drive) { return drive.trial.valid(); });
}

std::optional<double> Copies::bytes_per_second() const {
  std::optional<double> sum;
  for (const Drive& drive : drives_) {
    if (const auto rate = drive.pace.bytes_per_second(); rate && drive.is_on)
      sum = sum.value_or(0) + *rate;
  }
  return sum;
}

}  // namespace larder::loader
