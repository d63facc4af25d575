#include "services/cli/terminal/piped_text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

#include <array>
#include <filesystem>

#include "services/cli/terminal/output.h"
#include "services/cli/terminal/stop_signals.h"
#include "shared/base/error.h"
#include "shared/base/spelling.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

constexpr std::uint64_t kMaxBytes = 8 * base::kMiB;
constexpr std::chrono::seconds kPatience{3};

// nohup leaves one that is open for writing alone.
bool can_be_read() {
  const int mode = ::fcntl(STDIN_FILENO, F_GETFL);
  return mode >= 0 && (mode & O_ACCMODE) != O_WRONLY && ::isatty(STDIN_FILENO) == 0;
}

// As in `slow | larder run`. Other users' processes cannot be seen.
bool is_a_programs_output() {
  struct stat input{};
  if (::fstat(STDIN_FILENO, &input) != 0 || !S_ISFIFO(input.st_mode)) return false;
  std::error_code no_proc;
  for (const auto& process : std::filesystem::directory_iterator("/proc", no_proc)) {
    struct stat output{};
    if (::stat((process.path() / "fd/1").c_str(), &output) == 0 && output.st_dev == input.st_dev &&
        output.st_ino == input.st_ino) {
      return true;
    }
  }
  return false;
}

void check_text(std::string_view text, std::size_t checked) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    base::fail("standard input is UTF-16; pass it through `iconv -f UTF-16 -t UTF-8`");
  }
  if (const std::size_t zero = text.find('\0', checked); zero != std::string_view::npos) {
    base::fail(
        "standard input is binary: byte {} is zero. To pipe an image or a sound, add `--image -` "
        "or `--audio -`",
        zero + 1);
  }
  if (text.size() > kMaxBytes) {
    base::fail("standard input is larger than the limit of {}", base::format_bytes(kMaxBytes));
  }
}

std::string read_to_end(Piped piped) {
  std::string text;
  std::array<char, 64 * base::kKiB> buffer{};
  for (bool has_explained = false;;) {
    if (!wait_readable({STDIN_FILENO}, has_explained ? kForever : kPatience)) {
      // The second look is for a program that wrote and ended during the search.
      if (text.empty() && piped == Piped::kPossible && !is_a_programs_output() &&
          !wait_readable({STDIN_FILENO}, {})) {
        print_note(fmt::format(
            "larder: standard input is left out, since it was silent for {} s; a last argument - "
            "waits for it, and </dev/null skips the wait",
            kPatience.count()));
        return text;
      }
      print_note("(waiting for the end of standard input)");
      has_explained = true;
      continue;
    }
    const ssize_t got = TEMP_FAILURE_RETRY(::read(STDIN_FILENO, buffer.data(), buffer.size()));
    if (got < 0) base::fail_errno("cannot read standard input");
    if (got == 0) return text;
    text.append(buffer.data(), got);
    check_text(text, text.size() - got);
  }
}

bool is_utf8(std::string_view text) {
  return ::utf8proc_decompose(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), text.size(),
                              nullptr, 0, UTF8PROC_STABLE) >= 0;
}

}  // namespace

std::string read_piped_text(Piped piped) {
  if (!can_be_read()) return {};
  const std::string text = base::plain_text(read_to_end(piped));
  if (base::trim(text).empty()) return {};
  if (!is_utf8(text)) {
    print_note("larder: some bytes of standard input are not UTF-8, and are replaced; see iconv");
  }
  return text.substr(0, text.find_last_not_of('\n') + 1);
}

}  // namespace larder::cli
