#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "services/cli/supervisor/claim.h"
#include "services/cli/terminal/output.h"
#include "services/cli/verbs.h"
#include "shared/base/settings_flags.h"
#include "shared/store/segment.h"

namespace larder::cli {
namespace {

using Segments = std::vector<store::IdleSegment>;

bool has_own_segments(const base::Instance& instance) {
  return std::ranges::any_of(store::kSegmentKinds, [&](store::SegmentKind kind) {
    return store::Segment::attach(instance, kind).has_value();
  });
}

std::string owner_of(const store::IdleSegment& segment) {
  return base::Instance(segment.instance).whole().name();
}

bool has_segments(const base::Instance& instance) {
  return has_own_segments(instance) ||
         std::ranges::any_of(store::find_idle_segments(), [&](const store::IdleSegment& idle) {
           return owner_of(idle) == instance.name() &&
                  has_own_segments(base::Instance(idle.instance));
         });
}

// A segment's size would overstate it, since pages are taken as they are filled.
std::uint64_t remove_and_count_bytes(const base::Instance& instance) {
  const Segments before = store::find_idle_segments();
  store::remove_segments(instance);
  store::remove_segments_of_parts(instance);
  const Segments after = store::find_idle_segments();
  std::uint64_t bytes = 0;
  for (const store::IdleSegment& segment : before) {
    if (owner_of(segment) == instance.name() &&
        std::ranges::count(after, segment.id, &store::IdleSegment::id) == 0) {
      bytes += segment.bytes;
    }
  }
  return bytes;
}

void point_to_others(const base::Instance& instance) {
  std::set<std::string> names;
  for (const store::IdleSegment& segment : store::find_idle_segments()) {
    names.insert(owner_of(segment));
  }
  if (names.erase(instance.name()) > 0) {
    print_note("One of that name was started with another XDG_RUNTIME_DIR; see `larder doctor`.");
  }
  if (!names.empty()) {
    print_note(fmt::format("These have kept a cache; name one with --instance: {}",
                           fmt::join(names, ", ")));
  }
}

}  // namespace

void drop_cache(base::Command command, base::Arguments arguments) {
  const auto settings = base::parse_settings(
      std::move(command), arguments, [](std::string_view name) { return name == "instance"; });
  if (!settings) return;
  const auto instance = base::Instance::as_owner(settings->instance);
  const Claim claim(instance);
  if (!has_segments(instance)) {
    print_result(
        fmt::format("Found nothing to free: instance '{}' has kept no cache.\n", instance.name()));
    return point_to_others(instance);
  }
  const std::uint64_t bytes = remove_and_count_bytes(instance);
  print_result(bytes > 0
                   ? fmt::format("Freed {} that instance '{}' had kept.\n",
                                 base::format_bytes(bytes), instance.name())
                   : fmt::format("The cache of instance '{}' is freed once no process maps it.\n",
                                 instance.name()));
}

}  // namespace larder::cli
