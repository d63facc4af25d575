#include "services/cli/terminal/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "services/cli/terminal/output.h"
#include "shared/base/durations.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kLeastBarCells = 5;
constexpr std::size_t kMostBarCells = 30;

// A line that wrapped could not be redrawn.
std::size_t usable_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

std::string format_figures(Progress::Unit unit, std::uint64_t done, std::uint64_t total,
                           std::optional<double> rate, std::optional<double> seconds_left) {
  const bool bytes = unit == Progress::Unit::kBytes;
  std::string amount =
      bytes ? fmt::format("{} of {}", base::format_bytes(done), base::format_bytes(total))
            : fmt::format("{} of {} tokens", done, total);
  if (!rate || done >= total) return amount;
  return fmt::format(
      "{}, {}/s, {} left", amount,
      bytes ? base::format_bytes(static_cast<std::uint64_t>(*rate))
            : fmt::format("{:.1f} tok", *rate),
      base::format_duration(seconds_left.value_or(static_cast<double>(total - done) / *rate)));
}

// At most `bytes` of UTF-8 `text`, in whole characters.
void shorten(std::string& text, std::size_t bytes) {
  if (text.size() <= bytes) return;
  while (bytes > 0 && (text[bytes] & 0xc0) == 0x80) --bytes;
  text.resize(bytes);
}

}  // namespace

std::string progress_line(std::string label, Progress::Unit unit, std::uint64_t done,
                          std::uint64_t total, std::optional<double> rate,
                          std::optional<std::size_t> columns, std::optional<double> seconds_left) {
  const std::string start = fmt::format("{:3}% ", done * 100 / total);
  const std::string end =
      fmt::format(" ({})", format_figures(unit, done, total, rate, seconds_left));
  if (!columns) return start + label + end;

  // The bar is sized for the longest figures, so that it keeps its width as they change.
  const std::size_t longest_end =
      std::max(end.size(),
               std::string_view(" (100.0 GiB of 100.0 GiB, 10.0 MiB/s, 10 min 10 s left)").size());
  const std::size_t taken = start.size() + label.size() + longest_end + 3;
  std::string bar;
  if (*columns >= taken + kLeastBarCells) {
    const std::size_t cells = std::min(*columns - taken, kMostBarCells);
    bar = fmt::format("[{:<{}}] ", std::string(std::min(done, total) * cells / total, '='), cells);
  }
  shorten(label, *columns - std::min(*columns, start.size() + end.size()));
  std::string line = start + bar + label + end;
  shorten(line, *columns);
  return line;
}

Progress::Progress(std::string label, Unit unit)
    : label_(std::move(label)),
      unit_(unit),
      terminal_(::isatty(STDERR_FILENO) != 0),
      interval_(terminal_ ? 200ms : 5s) {}

void Progress::show(std::uint64_t done, std::uint64_t total, std::optional<double> seconds_left) {
  if (total == 0) return;
  const auto now = std::chrono::steady_clock::now();
  meter_.note(now, done);
  if (now - last_shown_ < interval_ || !can_write(STDERR_FILENO)) return;
  last_shown_ = now;
  const std::string line =
      progress_line(printable(label_), unit_, done, total, meter_.rate(now),
                    terminal_ ? std::optional(usable_columns()) : std::nullopt, seconds_left);
  if (!terminal_) {
    print_note(line);
    return;
  }
  // The cursor goes back, so that a service's log line overwrites this one.
  std::fprintf(stderr, "%s\033[K\r", line.c_str());
  drawn_ = true;
}

void Progress::erase() {
  if (std::exchange(drawn_, false) && can_write(STDERR_FILENO)) std::fputs("\033[K", stderr);
}

}  // namespace larder::cli
