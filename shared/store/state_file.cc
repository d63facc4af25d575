#include "shared/store/state_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include "shared/base/descriptor.h"
#include "shared/base/error.h"
#include "shared/base/hash.h"
#include "shared/base/log.h"

namespace larder::store {
namespace {

namespace fs = std::filesystem;

struct Header {
  std::array<char, 8> magic = {'L', 'A', 'R', 'D', 'E', 'R', 'S', 'T'};
  std::uint32_t version = 1;
  StateKind kind = StateKind::kHeat;
  std::uint64_t identity = 0;
  std::uint64_t checksum = 0;
};

static_assert(sizeof(Header) == kStateHeaderBytes);

std::uint64_t checksum(std::span<const std::byte> payload) {
  return base::Hash().add_bytes(payload).value();
}

// `call` is read or write. False at the file's end or an error.
template <typename Byte, typename Call>
bool transfer(Call call, const base::Descriptor& file, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const long done = TEMP_FAILURE_RETRY(call(file.get(), bytes.data(), bytes.size()));
    if (done <= 0) return false;
    bytes = bytes.subspan(done);
  }
  return true;
}

// The page cache counts against the budget.
void forget(const base::Descriptor& file) {
  ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
}

void read_checked(const base::Descriptor& file, const Header& expected,
                  std::span<std::byte> payload) {
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) base::fail_errno("cannot open it");
  if (status.st_uid != ::geteuid()) base::fail("it is another user's");
  Header header;
  if (!transfer(::read, file,
                std::span<std::byte>(std::as_writable_bytes(std::span(&header, 1)))) ||
      header.magic != expected.magic) {
    base::fail("it is not a state file");
  }
  if (header.version != expected.version) {
    base::fail("it has format {}, and this program {}", header.version, expected.version);
  }
  if (header.kind != expected.kind || header.identity != expected.identity) {
    base::fail("it was made from something else");
  }
  if (std::cmp_not_equal(status.st_size, sizeof header + payload.size()) ||
      !transfer(::read, file, payload) || checksum(payload) != header.checksum) {
    base::fail("it is damaged");
  }
}

}  // namespace

fs::path heat_path(const fs::path& state_dir, std::uint64_t identity) {
  return state_dir / fmt::format("{:016x}.heat", identity);
}

void create_state_folder(const fs::path& folder) {
  fs::path made;
  for (const fs::path& part : folder) {
    made /= part;
    if (::mkdir(made.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      base::fail_errno("state-dir: cannot create {}", made.string());
    }
  }
  if (::access((folder / ".").c_str(), W_OK | X_OK) != 0) {
    base::fail_errno("state-dir: cannot write in {}", folder.string());
  }
}

void write_state_file(const fs::path& path, StateKind kind, std::uint64_t identity,
                      std::span<const std::byte> payload) {
  const Header header{.kind = kind, .identity = identity, .checksum = checksum(payload)};
  const std::string unfinished = path.string() + kUnfinishedExtension;
  ::unlink(unfinished.c_str());
  const base::Descriptor file(
      ::open(unfinished.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file ||
      !transfer(::write, file, std::span<const std::byte>(std::as_bytes(std::span(&header, 1)))) ||
      !transfer(::write, file, payload) || ::fdatasync(file.get()) != 0 ||
      ::rename(unfinished.c_str(), path.c_str()) != 0) {
    const int error_number = errno;
    ::unlink(unfinished.c_str());
    base::fail_with_code(error_number, fmt::format("cannot write {}", path.string()));
  }
  forget(file);
}

bool read_state_file(const fs::path& path, StateKind kind, std::uint64_t identity,
                     std::span<std::byte> payload) {
  const base::Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && errno == ENOENT) return false;
  try {
    read_checked(file, {.kind = kind, .identity = identity}, payload);
  } catch (const base::Error& error) {
    base::log_warning("skipping {}: {}", path.string(), error.what());
    return false;
  }
  forget(file);
  return true;
}

}  // namespace larder::store
