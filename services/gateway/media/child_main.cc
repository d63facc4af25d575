// The child's side. It does one job, and ends.

#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <new>

#include "services/gateway/media/confinement.h"
#include "services/gateway/media/decoder.h"
#include "services/gateway/media/image.h"
#include "services/gateway/media/job.h"
#include "services/gateway/media/sound.h"
#include "services/gateway/media/views.h"

namespace larder::gateway::media {
namespace {

// With read or write. Once the gateway has gone, there is nobody to tell.
template <typename Byte, typename Call>
void transfer_all(Call call, int descriptor, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = call(descriptor, bytes.data(), bytes.size());
    if (count > 0) {
      bytes = bytes.subspan(count);
    } else if (count == 0 || errno != EINTR) {
      std::_Exit(EXIT_FAILURE);
    }
  }
}

std::string read_input(std::size_t count) {
  std::string bytes(count, '\0');
  transfer_all(::read, STDIN_FILENO, std::span(bytes));
  return bytes;
}

void reply(Outcome outcome, std::span<const std::byte> bytes) {
  const Reply head{outcome, bytes.size()};
  transfer_all(::write, STDOUT_FILENO, std::as_bytes(std::span(&head, 1)));
  transfer_all(::write, STDOUT_FILENO, bytes);
}

void reply_with_message(Outcome outcome, std::string_view message) {
  reply(outcome, std::as_bytes(std::span(message)));
}

void do_job(const Job& job, std::string_view file) {
  const auto give = [](std::span<const std::uint8_t> result) {
    reply(Outcome::kResult, std::as_bytes(result));
  };
  switch (job.task) {
    case Task::kCheckImage: {
      const Size size = read_size(file);
      return reply(Outcome::kResult, std::as_bytes(std::span(&size, 1)));
    }
    case Task::kMakeViews: return cut_views(file, job.views, give);
    case Task::kHear: return give(read_levels(file, job.hearing));
  }
}

}  // namespace

void become_decoder_if_asked(int argc, char** argv) {
  if (argc != 2 || std::string_view(argv[1]) != kChildFlag) return;
  try {
    ::prctl(PR_SET_NAME, argv[0]);
    Request request;
    transfer_all(::read, STDIN_FILENO, std::as_writable_bytes(std::span(&request, 1)));
    confine(static_cast<pid_t>(request.parent), request.memory_bytes, request.cpu_seconds);
    const Job job = read_job(read_input(request.job_bytes));
    do_job(job, read_input(request.file_bytes));
  } catch (const BadFile& error) {
    reply_with_message(Outcome::kBadFile, error.what());
  } catch (const std::bad_alloc&) {
    reply(Outcome::kNeedsMemory, {});
  } catch (const std::exception& error) {
    reply_with_message(Outcome::kFailure, error.what());
  }
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace larder::gateway::media
